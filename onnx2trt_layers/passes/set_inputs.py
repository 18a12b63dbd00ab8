"""Builds inputs in as constants, and puts the branch that one of them picks in place of its If."""

from collections.abc import Mapping
from dataclasses import replace

import onnx
from onnx import helper, numpy_helper

from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import copy_of, read_names, replace_all, subgraphs
from onnx2trt_layers.network import Array
from onnx2trt_layers.passes.order import apply_passes


def with_inputs_set(
    model: Model, values: Mapping[str, Array], *, drop_unread: bool = False
) -> Model:
    """The message is edited too, so the reference runs the same model."""
    original = model.original and redecoded(model.original, _edited(model.original.proto, values))
    proto = _edited(model.proto, values)
    if drop_unread:
        read = read_names(proto.graph)
        replace_all(proto.graph.input, [info for info in proto.graph.input if info.name in read])
    return apply_passes(replace(redecoded(model, proto), original=original))


def _edited(source: onnx.ModelProto, values: Mapping[str, Array]) -> onnx.ModelProto:
    proto = copy_of(source)
    graph, proto.ir_version = proto.graph, max(proto.ir_version, 4)
    replace_all(graph.input, [info for info in graph.input if info.name not in values])
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in values.items())
    for index, node in reversed(list(enumerate(graph.node))):
        flag = values.get(node.input[0]) if node.op_type == "If" and node.input else None
        wanted = flag is not None and flag.size == 1 and ("then" if flag.item() else "else")
        for branch in [each.g for each in node.attribute if each.name == f"{wanted}_branch"]:
            _inline(graph, index, branch)
    return proto


def _inline(graph: onnx.GraphProto, index: int, branch: onnx.GraphProto) -> None:
    """Unless names would clash. The If then stays, and is folded when it is lowered."""
    outputs = list(graph.node[index].output)
    pairs = list(zip((info.name for info in branch.output), outputs, strict=False))
    others = onnx.GraphProto(node=[*graph.node[:index], *graph.node[index + 1 :]])
    taken = _defined(others) | {each.name for each in (*graph.input, *graph.initializer)}
    taken.update(outer for inner, outer in pairs if inner != outer)
    if len(branch.output) != len(outputs) or taken & _defined(branch):
        return
    nodes = [
        *branch.node,
        *(helper.make_node("Identity", [a], [b]) for a, b in pairs if b and a != b),
    ]
    graph.initializer.extend(branch.initializer)
    graph.sparse_initializer.extend(branch.sparse_initializer)
    replace_all(graph.node, [*graph.node[:index], *nodes, *graph.node[index + 1 :]])


def _defined(graph: onnx.GraphProto) -> set[str]:
    """Gives the tensors that the nodes and initializers of the graph or its subgraphs define."""
    graphs = [graph, *subgraphs(graph.node)]
    written = {name for each in graphs for node in each.node for name in node.output if name}
    return written.union(tensor.name for each in graphs for tensor in each.initializer)
