"""Cuts some nodes out of a model, as a model of their own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx

from onnx2trt_layers.frontend.graph import Declared, Graph, Model, Node
from onnx2trt_layers.frontend.tensors import embed_external_data


def varying_nodes(graph: Graph) -> list[Node]:
    """The nodes that depend on an input. The others only prepare weights."""
    varying, nodes = {declared.name for declared in graph.inputs}, []
    for node in graph.nodes:
        if not varying.isdisjoint(node.reads):
            varying.update(node.outputs)
            nodes.append(node)
    return nodes


def with_sources(graph: Graph, nodes: Iterable[Node], cuts: Collection[str] = ()) -> list[Node]:
    """`nodes` and all that they need, back to the tensors in `cuts`, in the graph's order."""
    kept, needed = set(nodes), set[str]()
    for node in reversed(graph.nodes):
        if node in kept or not needed.isdisjoint(node.outputs):
            kept.add(node)
            needed.update(name for name in node.reads if name not in cuts)
    return [node for node in graph.nodes if node in kept]


def part_of(model: Model, nodes: Sequence[Node], cuts: Mapping[str, Declared]) -> Model:
    """Tensors in `cuts` that other nodes make become inputs. What other nodes read is an output."""
    graph = model.graph
    kept = with_sources(graph, nodes, cuts)
    made = {name for node in kept for name in node.outputs}
    read = dict.fromkeys(name for node in kept for name in node.reads if name not in made)
    sources = {declared.name: declared for declared in graph.inputs} | dict(cuts)
    outside = {name for node in set(graph.nodes) - set(kept) for name in node.reads}
    outside.update(declared.name for declared in graph.outputs)
    part = replace(
        graph,
        inputs=tuple(sources[name] for name in read if name in sources),
        outputs=tuple(Declared(name) for node in nodes for name in node.outputs if name in outside),
        nodes=tuple(kept),
    )
    return replace(model, graph=part)


def serialized(part: Model) -> bytes:
    """An ONNX file of a part, with its weights inside."""
    graph, whole = part.graph, part.proto
    made = {name for node in graph.nodes for name in node.outputs if name}
    read = {name for node in graph.nodes for name in node.reads}
    by_output = {name: node for node in whole.graph.node for name in node.output if name in made}
    body = onnx.helper.make_graph(
        [by_output[next(filter(None, node.outputs))] for node in graph.nodes],
        "reduced",
        list(map(value_info, graph.inputs)),
        list(map(value_info, graph.outputs)),
        [tensor for tensor in whole.graph.initializer if tensor.name in read],
        sparse_initializer=[t for t in whole.graph.sparse_initializer if t.values.name in read],
    )
    proto = onnx.helper.make_model(
        body,
        ir_version=max(whole.ir_version, 4),
        opset_imports=whole.opset_import,
        functions=whole.functions,
    )
    embed_external_data(proto, part.data)
    with suppress(onnx.shape_inference.InferenceError, ValueError):
        proto = onnx.shape_inference.infer_shapes(proto)  # Gives the outputs their types.
    return bytes(proto.SerializeToString())


def value_info(declared: Declared) -> onnx.ValueInfoProto:
    if declared.dtype is None:
        return onnx.helper.make_empty_tensor_value_info(declared.name)
    code = onnx.helper.np_dtype_to_tensor_dtype(declared.dtype)
    return onnx.helper.make_tensor_value_info(declared.name, code, declared.shape)
