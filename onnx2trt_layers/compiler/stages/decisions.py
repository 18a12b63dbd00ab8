"""Finds where a model turns floats into choices, so that a last-bit error changes much."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from onnx2trt_layers.frontend.graph import Graph, Node
from onnx2trt_layers.network import DType, dtypes
from onnx2trt_layers.passes.internal_nodes import INTERNAL, SUPPRESSIONS, data_tensors, is_measure
from onnx2trt_layers.passes.masks_to_select import selected_rows
from onnx2trt_layers.passes.split_products import PRODUCTS

#: A choice is followed back to these, and no further.
_BARRIERS = {*PRODUCTS, "ConvInteger", "MatMulInteger", "MaskedPut", "Opaque", "Shape", "Size"}
_ROUNDINGS = ("Ceil", "Floor", "Round")
_SELECTIONS = {"NonZero", "Compress", *SUPPRESSIONS}


def decisive_tensors(graph: Graph, types: Mapping[str, DType]) -> list[str]:
    """The floats behind the graph's choices. `types` has those of the tensors to consider."""
    rows = selected_rows(graph)
    found = Decisions(graph, types).decisive()
    return [name for name in found if name not in rows and types[name].kind == "f"]


def selects(node: Node) -> bool:
    """Whether it, or a node inside it, keeps some rows of its data and drops others."""
    inner = (each for graph in node.subgraphs() for each in graph.all_nodes())
    return any(each.op in _SELECTIONS for each in (node, *inner))


class Decisions:
    def __init__(self, graph: Graph, types: Mapping[str, DType]) -> None:
        sources = {declared.name for declared in graph.inputs}
        computed = (data_tensors(graph, sources) - sources) & types.keys()
        self._graph, self._floats = graph, {n for n in computed if dtypes.is_float(types[n])}
        self._producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self._sizes = [node.inputs[0] for node in graph.nodes if is_measure(node)]
        self._selections = {node for node in graph.nodes if selects(node)}

    def decisive(self) -> list[str]:
        """What sizes and detections are chosen from, sums of phases, and the sides of angles."""
        chosen = [x for node in self._graph.nodes if node in self._selections for x in node.outputs]
        choices = filter(self._chooses, self._behind([*self._sizes, *filter(None, chosen)]))
        found = [name for node in choices for name in node.reads]
        waves = (node.inputs[0] for node in self._graph.nodes if node.op in ("Sin", "Cos"))
        found += (node.outputs[0] for node in self._behind(waves) if node.op == "CumSum")
        for node in self._graph.nodes:
            ratio = self._producers.get(node.inputs[0]) if node.op == "Atan" else None
            found += ratio.inputs if ratio is not None and ratio.op == "Div" else ()
        return [name for name in dict.fromkeys(found) if name in self._floats]

    def rounded_to_sizes(self) -> set[Node]:
        """Every node that computes floats which are then rounded to make a size."""
        # A count of selected rows moves with every near tie, however exact the floats are.
        sizing = self._behind(self._sizes, {*_BARRIERS, *(node.op for node in self._selections)})
        roundings = (node for node in sizing if node.op in (*_ROUNDINGS, "Cast"))
        rounded = [
            n.inputs[0] for n in roundings if self._chooses(n) and n.inputs[0] in self._floats
        ]
        return set(self._behind(rounded, barriers=("Shape", "Size")))

    def _chooses(self, node: Node) -> bool:
        return (
            node.op in (*_ROUNDINGS, "TopK")
            or node in self._selections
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
