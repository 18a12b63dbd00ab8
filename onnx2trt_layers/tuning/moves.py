"""What the tuner may change in a conversion."""

from collections.abc import Hashable, Mapping

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.tuning.search import Candidate, Place

#: Nodes that take less of the engine's time are left alone.
_COLD = 0.01


def candidate_of(lowered: Lowered) -> Candidate:
    tunable = lowered.tunable
    forms = {(pick.choice, pick.node): pick.form for pick in lowered.picks}
    taken = frozenset((place, form) for place, form in forms.items() if place in tunable)
    return Candidate(taken, lowered.net.target.compute_capabilities)


def form_moves(lowered: Lowered, milliseconds: Mapping[str, float]) -> list[Candidate]:
    """Equal nodes move together, and the hottest come first."""
    taken, nodes = dict(candidate_of(lowered).forms), _kinds_of_nodes(lowered)
    groups: dict[Hashable, list[Place]] = {}
    for (choice, node), forms in lowered.tunable.items():
        kind = choice, nodes.get(node, node), forms, taken[choice, node]
        groups.setdefault(kind, []).append((choice, node))
    total = sum(milliseconds.values())

    def heat(places: list[Place]) -> float:
        # TensorRT leaves some kernels without a node's name.
        return sum(milliseconds.get(node, _COLD * total) for _, node in places)

    return [
        Candidate(frozenset((place, form) for place in places))
        for places in sorted(groups.values(), key=heat, reverse=True)
        for form in lowered.tunable[places[0]]
        if form != taken[places[0]] and heat(places) >= _COLD * total
    ]


def _kinds_of_nodes(lowered: Lowered) -> dict[str, Hashable]:
    """Nodes of one kind have the same operator, attributes and shapes."""
    tensors = lowered.net.facts.tensors
    return {
        node.label: (
            node.operator,
            repr(sorted(node.attributes.items())),
            tuple(tensors.get(name) for name in (*node.inputs[:1], *node.outputs)),
        )
        for node in lowered.model.graph.nodes
        if not any(node.subgraphs()) and node.op != "Constant"
    }
