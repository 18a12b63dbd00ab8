"""Turns ONNX's protobuf messages into the view in `graph.py`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.external import ExternalData
from onnx2trt_layers.frontend.graph import (
    AttributeReference,
    Declared,
    Function,
    Graph,
    Model,
    Node,
)
from onnx2trt_layers.frontend.protos import domain_name, label_of, opset_versions
from onnx2trt_layers.frontend.sorting import sort_nodes
from onnx2trt_layers.frontend.tensors import element_type, read_sparse_tensor, read_tensor

# What exporters write where they mean "some size"; two such axes need not be equal.
_NAMELESS = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic"}
_NO_DATA = ExternalData()


def decode_model(proto: onnx.ModelProto, path: Path | None, data: ExternalData) -> Model:
    graph = _graph(proto.graph, data)
    functions = {
        (domain_name(function.domain), function.name, function.overload): decode_function(
            function, data
        )
        for function in proto.functions
    }
    return Model(graph, opset_versions(proto.opset_import), functions, proto, path, data)


def redecoded(model: Model, proto: onnx.ModelProto) -> Model:
    """The model with an edited copy of its message."""
    new = decode_model(proto, model.path, model.data)
    return replace(model, graph=new.graph, opsets=new.opsets, functions=new.functions, proto=proto)


def decode_function(proto: onnx.FunctionProto, data: ExternalData = _NO_DATA) -> Function:
    inputs, outputs = (tuple(map(Declared, names)) for names in (proto.input, proto.output))
    body = _checked(Graph(inputs, outputs, _nodes(proto.node, data)))
    defaults = {item.name: decode_attribute(item, data) for item in proto.attribute_proto}
    return Function(body, opset_versions(proto.opset_import), defaults)


def _graph(proto: onnx.GraphProto, data: ExternalData) -> Graph:
    stored: dict[str, onnx.TensorProto] = {}
    for tensor in proto.initializer:
        if stored.setdefault(tensor.name, tensor) is not tensor and stored[tensor.name] != tensor:
            raise _twice(f"The initializer '{tensor.name}' is defined")
    initializers: dict[str, Any] = {
        name: cache(partial(read_tensor, tensor, data)) for name, tensor in stored.items()
    }
    for sparse in proto.sparse_initializer:
        initializers[sparse.values.name] = cache(partial(read_sparse_tensor, sparse, data))
    inputs = tuple(decode_declared(info) for info in proto.input if info.name not in initializers)
    outputs = tuple(decode_declared(info) for info in proto.output)
    return _checked(Graph(inputs, outputs, _nodes(proto.node, data), initializers, proto))


def _checked(graph: Graph) -> Graph:
    defined = set(graph.initializers)
    for name in filter(None, (declared.name for declared in graph.inputs)):
        if name in defined:
            raise _twice(f"The input '{name}' is declared")
        defined.add(name)
    for node in graph.nodes:
        for name in filter(None, node.outputs):
            if name in defined:
                raise _twice(f"'{name}', an output of node '{node.label}', is defined")
            defined.add(name)
    return graph


def _twice(subject: str) -> ConversionError:
    return ConversionError(f"{subject} twice. Export the model again.")


def decode_declared(info: onnx.ValueInfoProto) -> Declared:
    tensor = info.type.tensor_type
    if not tensor.elem_type:
        return Declared(info.name)
    shape = tuple(map(_axis, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(info.name, element_type(tensor.elem_type, info.name), shape)


def _axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param.lower() in _NAMELESS else dim.dim_param


def _nodes(protos: Iterable[onnx.NodeProto], data: ExternalData) -> tuple[Node, ...]:
    return sort_nodes(
        [
            Node(
                op=proto.op_type,
                domain=domain_name(proto.domain),
                label=label_of(proto),
                inputs=tuple(proto.input),
                outputs=tuple(proto.output),
                attributes=_attributes(proto, data),
                overload=proto.overload,
            )
            for proto in protos
        ]
    )


def _attributes(node: onnx.NodeProto, data: ExternalData) -> dict[str, Any]:
    attributes = {}
    for item in node.attribute:
        if item.name in attributes:
            raise _twice(f"The attribute '{item.name}' of node '{label_of(node)}' is given")
        attributes[item.name] = decode_attribute(item, data)
    return attributes


def decode_attribute(proto: AttributeProto, data: ExternalData = _NO_DATA) -> Any:
    if proto.ref_attr_name:
        return AttributeReference(proto.ref_attr_name)
    match proto.type:
        case AttributeProto.STRING:
            return proto.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in proto.strings]
        case AttributeProto.TENSOR:
            return read_tensor(proto.t, data)
        case AttributeProto.SPARSE_TENSOR:
            return read_sparse_tensor(proto.sparse_tensor, data)
        case AttributeProto.GRAPH:
            return _graph(proto.g, data)
    return onnx.helper.get_attribute_value(proto)
