"""Shares a cut graph's nodes out among engines. Each runs as late as it can."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from onnx2trt_layers.frontend.graph import Graph, Node
from onnx2trt_layers.passes.internal_nodes import data_tensors


@dataclass
class Part:
    nodes: list[Node]
    inputs: list[str]
    outputs: list[str] = field(default_factory=list)


def partition(
    graph: Graph,
    on_host: Mapping[Node, Sequence[str]],
    passable: Collection[str],
    size_inputs: Collection[str],
) -> list[Part | Node]:
    """Engines and the nodes `on_host` (each with what it reads), in the order in which they run.

    What follows from shapes and constants alone, or is not `passable`, is computed again by each
    engine that needs it: so it still folds, and may still feed shapes.
    """
    sources = {declared.name for declared in graph.inputs}
    hosted = {name for node in on_host for name in node.outputs}
    data = data_tensors(graph, (sources - set(size_inputs)) | hosted)
    given = sources | hosted
    makers: dict[str, Part] = {}
    steps: list[Part | Node] = []

    def provide(wanted: Sequence[str]) -> None:
        missing = [name for name in wanted if name not in given and name not in makers]
        if missing:
            part = _part(graph, missing, given | makers.keys())
            steps.append(part)
            for name in (name for node in part.nodes for name in node.outputs):
                if name in data and name in passable:
                    makers.setdefault(name, part)
            part.outputs += (name for name in dict.fromkeys(missing) if name not in makers)
            wanted = [*part.inputs, *wanted]
        for name in wanted:
            if name in makers and name not in makers[name].outputs:
                makers[name].outputs.append(name)

    for wave in _waves(graph, on_host):
        provide([name for node in wave for name in on_host[node]])
        steps += wave
    provide([declared.name for declared in graph.outputs])
    return steps


def _waves(graph: Graph, on_host: Collection[Node]) -> list[list[Node]]:
    """The host's nodes, grouped by how many others each must wait for in turn."""
    depths: dict[str, int] = {}
    waves: dict[int, list[Node]] = {}
    for node in graph.nodes:
        depth = max((depths.get(name, 0) for name in node.reads), default=0)
        if node in on_host:
            waves.setdefault(depth, []).append(node)
        depths.update(dict.fromkeys(node.outputs, depth + (node in on_host)))
    return [waves[depth] for depth in sorted(waves)]


def _part(graph: Graph, targets: Sequence[str], ready: Collection[str]) -> Part:
    needed, nodes = dict.fromkeys(targets), []
    for node in reversed(graph.nodes):
        if any(name in needed and name not in ready for name in node.outputs):
            nodes.append(node)
            needed.update(dict.fromkeys(node.reads))
    made = {name for node in nodes for name in node.outputs}
    return Part(nodes[::-1], [name for name in needed if name in ready and name not in made][::-1])
