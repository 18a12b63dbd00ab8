"""Carries a model to onnx-graphsurgeon and back, without what that would lose on the way."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto

from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_nodes, copy_of, label_of
from onnx2trt_layers.frontend.tensors import embed_external_data

#: graphsurgeon drops attributes of these types.
_DROPPED = (
    AttributeProto.TYPE_PROTO,
    AttributeProto.TYPE_PROTOS,
    AttributeProto.SPARSE_TENSOR,
    AttributeProto.SPARSE_TENSORS,
    AttributeProto.TENSORS,
    AttributeProto.GRAPHS,
)
#: Stands for an empty list, whose type graphsurgeon cannot tell when it exports.
_EMPTY = "<empty list>"


def to_graph(model: Model) -> Any:
    for node in all_nodes(model.proto):
        lost = [f"attribute '{each.name}'" for each in node.attribute if each.type in _DROPPED]
        for part in [*lost, "overload"] if node.overload else lost:
            raise ValueError(f"it would drop the {part} of node '{label_of(node)}'")
    proto = copy_of(model.proto)
    embed_external_data(proto, model.data)  # graphsurgeon would look in the working directory.
    return gs.import_onnx(proto)


def to_proto(graph: Any, source: Model) -> onnx.ModelProto:
    for node in _nodes([graph, *graph.functions]):
        for name, value in node.attrs.items():
            if isinstance(value, list | tuple) and not value:
                node.attrs[name] = _EMPTY
    proto: onnx.ModelProto = gs.export_onnx(graph, do_type_check=False)
    types = {(n.op_type, a.name): a.type for n in all_nodes(source.proto) for a in n.attribute}
    for node in all_nodes(proto):
        for attribute in node.attribute:
            if attribute.s == _EMPTY.encode():
                attribute.ClearField("s")
                attribute.type = types.get((node.op_type, attribute.name), AttributeProto.INTS)
    return proto


def _nodes(graphs: Iterable[Any]) -> Iterator[Any]:
    for node in (node for graph in graphs for node in graph.nodes):
        yield node
        yield from _nodes(value for value in node.attrs.values() if isinstance(value, gs.Graph))


class Renames:
    """Remembers a graph's tensors, to tell afterwards which of them only got other names."""

    def __init__(self, graph: Any) -> None:
        self._tensors = dict(graph.tensors())
        self._ends = [[(t.name, t) for t in side] for side in (graph.inputs, graph.outputs)]

    def found_in(self, graph: Any) -> dict[str, str]:
        present = graph.tensors()
        names = {old: t.name for old, t in self._tensors.items() if present.get(t.name) is t}
        for before, after in zip(self._ends, (graph.inputs, graph.outputs), strict=True):
            for (old, _), tensor in zip(before, after, strict=False):
                is_replaced = old not in present and old not in names
                if is_replaced and len(before) == len(after) and tensor.name not in self._tensors:
                    names[old] = tensor.name
        # What takes over the name of an input or output is held to the meaning of that name.
        ends = {old: tensor for side in self._ends for old, tensor in side}
        own = set(map(id, ends.values()))
        held = {t.name for t in (*graph.inputs, *graph.outputs) if id(t) not in own} & ends.keys()
        return {old: new for old, new in names.items() if old != new and not {old, new} & held}
