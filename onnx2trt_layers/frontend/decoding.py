"""Turns ONNX's protobuf messages into the view in `graph.py`."""

from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import (
    AttributeReference,
    Declared,
    Function,
    Graph,
    Model,
    Node,
)
from onnx2trt_layers.frontend.passes import simplify
from onnx2trt_layers.frontend.sorting import sort_nodes
from onnx2trt_layers.frontend.tensors import element_type, read_sparse_tensor, read_tensor

# What exporters write where they mean "some size"; two such axes need not be equal.
_NAMELESS = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic"}


def decode_model(proto: onnx.ModelProto, path: Path | None) -> Model:
    folder = None if path is None else path.parent
    graph = _graph(proto.graph, folder)
    if graph.captures:
        raise ConversionError(
            f"'{graph.captures[0]}' is used, but no node, input or initializer provides it. "
            "Export the model again."
        )
    if not graph.outputs:
        raise ConversionError("The model has no outputs. Export it again.")
    functions = {
        (domain_name(function.domain), function.name, function.overload): decode_function(
            function, folder
        )
        for function in proto.functions
    }
    return Model(graph, _opsets(proto.opset_import), functions, proto, path)


def decode_function(proto: onnx.FunctionProto, folder: Path | None = None) -> Function:
    inputs, outputs = (tuple(map(Declared, names)) for names in (proto.input, proto.output))
    body = simplify(Graph(inputs, outputs, _nodes(proto.node, folder)))
    defaults = {item.name: decode_attribute(item, folder) for item in proto.attribute_proto}
    return Function(body, _opsets(proto.opset_import), defaults)


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in imports}


def _graph(proto: onnx.GraphProto, folder: Path | None) -> Graph:
    initializers: dict[str, Any] = {
        tensor.name: cache(partial(read_tensor, tensor, folder)) for tensor in proto.initializer
    }
    for sparse in proto.sparse_initializer:
        initializers[sparse.values.name] = cache(partial(read_sparse_tensor, sparse, folder))
    inputs = tuple(_declared(info) for info in proto.input if info.name not in initializers)
    outputs = tuple(_declared(info) for info in proto.output)
    return simplify(Graph(inputs, outputs, _nodes(proto.node, folder), initializers, proto))


def _declared(info: onnx.ValueInfoProto) -> Declared:
    tensor = info.type.tensor_type
    if not tensor.elem_type:
        return Declared(info.name)
    shape = tuple(map(_axis, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(info.name, element_type(tensor.elem_type, info.name), shape)


def _axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param.lower() in _NAMELESS else dim.dim_param


def _nodes(protos: Iterable[onnx.NodeProto], folder: Path | None) -> tuple[Node, ...]:
    return sort_nodes(
        [
            Node(
                op=proto.op_type,
                domain=domain_name(proto.domain),
                label=proto.name or f"{proto.op_type}:{next(filter(None, proto.output), '')}",
                inputs=tuple(proto.input),
                outputs=tuple(proto.output),
                attributes={item.name: decode_attribute(item, folder) for item in proto.attribute},
                overload=proto.overload,
            )
            for proto in protos
        ]
    )


def decode_attribute(proto: AttributeProto, folder: Path | None = None) -> Any:
    if proto.ref_attr_name:
        return AttributeReference(proto.ref_attr_name)
    match proto.type:
        case AttributeProto.STRING:
            return proto.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in proto.strings]
        case AttributeProto.TENSOR:
            return read_tensor(proto.t, folder)
        case AttributeProto.SPARSE_TENSOR:
            return read_sparse_tensor(proto.sparse_tensor, folder)
        case AttributeProto.GRAPH:
            return _graph(proto.g, folder)
    return onnx.helper.get_attribute_value(proto)
