"""Finds where a model turns floats into choices, so that a last-bit error changes much."""

from collections.abc import Collection, Iterable, Iterator

from onnx2trt_layers.frontend.graph import Graph, Node
from onnx2trt_layers.passes.internal_nodes import INTERNAL, is_measure
from onnx2trt_layers.passes.split_products import PRODUCTS

#: A choice is followed back to these, and no further.
_BARRIERS = {*PRODUCTS, "ConvInteger", "MatMulInteger", "MaskedPut", "Opaque", "Shape", "Size"}
_ROUNDINGS = ("Ceil", "Floor", "Round")


class Decisions:
    def __init__(self, graph: Graph, floats: Collection[str]) -> None:
        """`floats` are the float tensors that nodes compute from data."""
        self._graph, self._floats = graph, floats
        self._producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self._sizing = list(self._behind(n.inputs[0] for n in graph.nodes if is_measure(n)))

    def decisive(self) -> list[str]:
        """The floats that sizes are chosen from, the sums of phases, and the sides of angles."""
        found = [name for node in self._sizing if self._chooses(node) for name in node.inputs]
        waves = (node.inputs[0] for node in self._graph.nodes if node.op in ("Sin", "Cos"))
        found += (node.outputs[0] for node in self._behind(waves) if node.op == "CumSum")
        for node in self._graph.nodes:
            ratio = self._producers.get(node.inputs[0]) if node.op == "Atan" else None
            found += ratio.inputs if ratio is not None and ratio.op == "Div" else ()
        return [name for name in dict.fromkeys(found) if name in self._floats]

    def rounded_to_sizes(self) -> set[Node]:
        """Every node that computes floats which are then rounded to make a size."""
        roundings = (node for node in self._sizing if node.op in (*_ROUNDINGS, "Cast"))
        rounded = [
            n.inputs[0] for n in roundings if self._chooses(n) and n.inputs[0] in self._floats
        ]
        return set(self._behind(rounded, barriers=("Shape", "Size")))

    def _chooses(self, node: Node) -> bool:
        return (
            node.op in _ROUNDINGS
            or node.domain == INTERNAL
            or not any(name in self._floats for name in node.outputs)
        )

    def _behind(
        self, names: Iterable[str], barriers: Collection[str] = _BARRIERS
    ) -> Iterator[Node]:
        pending, seen = list(names), set()
        while pending:
            node = self._producers.get(pending.pop())
            if node is not None and node not in seen and node.op not in barriers:
                seen.add(node)
                pending += node.reads
                yield node
