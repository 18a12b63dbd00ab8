"""Walks over ONNX's protobuf messages, and makes up names that they do not hold."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import onnx

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.limits import MAX_NESTING


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Of a domain that is imported twice, the higher version counts."""
    ordered = sorted(imports, key=lambda entry: entry.version)
    return {domain_name(entry.domain): entry.version for entry in ordered}


def label_of(node: onnx.NodeProto) -> str:
    return node.name or f"{node.op_type}:{next(filter(None, node.output), '')}"


def nested_too_deeply() -> ConversionError:
    return ConversionError(
        f"Functions and subgraphs are nested more than {MAX_NESTING} deep. Inline some of them."
    )


def subgraphs(nodes: Iterable[onnx.NodeProto], depth: int = 1) -> Iterator[onnx.GraphProto]:
    """The graphs inside `nodes`, at any depth. Each may be edited before the next is taken."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                if depth > MAX_NESTING:
                    raise nested_too_deeply()
                yield attribute.g
                yield from subgraphs(attribute.g.node, depth + 1)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    yield from subgraphs(model.graph.node)
    for function in model.functions:
        yield from subgraphs(function.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for function in model.functions:
        yield from function.node
    for graph in all_graphs(model):
        yield from graph.node


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Initializers and tensor attributes, with both parts of the sparse ones."""
    attributes = [item for node in all_nodes(model) for item in node.attribute]
    attributes += [item for function in model.functions for item in function.attribute_proto]
    sparse = [item.sparse_tensor for item in attributes if item.HasField("sparse_tensor")]
    yield from (item.t for item in attributes if item.HasField("t"))
    for graph in all_graphs(model):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Gives the `TensorProto` type of each tensor, at any depth, as far as ONNX can infer it."""
    with suppress(onnx.shape_inference.InferenceError, ValueError):
        model = onnx.shape_inference.infer_shapes(model)
    types = {}
    for graph in all_graphs(model):
        for info in (*graph.input, *graph.value_info, *graph.output):
            types[info.name] = info.type.tensor_type.elem_type
        types.update({tensor.name: tensor.data_type for tensor in graph.initializer})
    return types


def read_names(graph: onnx.GraphProto) -> set[str]:
    """Gives the tensors that the graph or one of its subgraphs reads or gives out."""
    graphs = [graph, *subgraphs(graph.node)]
    read = {name for each in graphs for node in each.node for name in node.input}
    return read.union(info.name for each in graphs for info in each.output)


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Gives tensors new names, wherever the graph or one of its subgraphs has them."""
    for each in (graph, *subgraphs(graph.node)):
        for item in declared_in(each):
            item.name = names.get(item.name, item.name)
        for node in each.node:
            for side in (node.input, node.output):
                side[:] = [names.get(name, name) for name in side]


def declared_in(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto | onnx.TensorProto]:
    """Gives the messages, other than nodes, in which the graph names a tensor."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def replace_all(field: Any, messages: list[Any]) -> None:
    """Sets a repeated field of messages, which protobuf cannot assign to."""
    del field[:]
    field.extend(messages)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


class Names:
    """Makes up names that no tensor or node of the models has, at any depth, each only once."""

    def __init__(self, *models: onnx.ModelProto) -> None:
        self._taken = {""}
        #: The last number that each stem got, so that many names of one stem take linear time.
        self._numbers: Counter[str] = Counter()
        for model in models:
            self._take(model)

    def _take(self, model: onnx.ModelProto) -> None:
        for node in all_nodes(model):
            self._taken.update([node.name], node.input, node.output)
        for function in model.functions:
            self._taken.update(function.input, function.output)
        for graph in all_graphs(model):
            self._taken.update(each.name for each in declared_in(graph))

    def fresh(self, stem: str) -> str:
        """Gives `stem` if that is free, and otherwise `stem` with a number."""
        name = stem
        while name in self._taken:
            self._numbers[stem] += 1
            name = f"{stem}_{self._numbers[stem]}"
        self._taken.add(name)
        return name
