"""What ONNX itself says of an operator: attribute types and defaults, and a function body."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.decoding import decode_attribute, decode_function
from onnx2trt_layers.frontend.graph import Function, Node
from onnx2trt_layers.frontend.validation import OLDEST_OPSET
from onnx2trt_layers.lowering.scope import Item
from onnx2trt_layers.lowering.subgraph import Subgraph
from onnx2trt_layers.network import Value
from onnx2trt_layers.passes.remove_dead_nodes import without_dead_nodes

_PYTHON_TYPES: dict[str, Any] = {
    "INT": int,
    "FLOAT": float | int,
    "STRING": str,
    "TENSOR": np.ndarray,
    "GRAPH": Subgraph,
}


@cache
def find_schema(domain: str, op: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


@cache
def attribute_defaults(domain: str, op: str, opset: int) -> dict[str, Any]:
    schema = find_schema(domain, op, opset)
    return {
        name: decode_attribute(attribute.default_value)
        for name, attribute in (schema.attributes if schema else {}).items()
        if attribute.default_value.type != AttributeProto.UNDEFINED
    }


@cache
def _attribute_kinds(domain: str, op: str, opset: int) -> dict[str, str]:
    """Converters take the attributes of every opset, so those of others are checked too."""
    versions = (OLDEST_OPSET, onnx.defs.onnx_opset_version(), opset)
    schemas: list[Any] = [find_schema(domain, op, version) for version in versions]
    return {
        name: item.type.name
        for schema in filter(None, schemas)
        for name, item in schema.attributes.items()
    }


def check_attribute_types(node: Node, opset: int, attributes: Mapping[str, Any]) -> None:
    kinds = _attribute_kinds(node.domain, node.op, opset)
    for name, value in attributes.items():
        kind = kinds.get(name, "")
        if expected := _PYTHON_TYPES.get(kind):
            fits = isinstance(value, expected)
        elif expected := _PYTHON_TYPES.get(kind.removesuffix("S")):
            fits = isinstance(value, list) and all(isinstance(item, expected) for item in value)
        else:
            continue
        if not fits:
            raise Invalid(f"the attribute '{name}' must be of type {kind.lower()}")


def check_input_types(node: Node, opset: int, items: Sequence[Item]) -> None:
    schema: Any = find_schema(node.domain, node.op, opset)
    for formal, item in zip(schema.inputs if schema else (), items, strict=False):
        if isinstance(item, Value):
            name = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(item.dtype))
            if f"tensor({name.lower()})" not in formal.types:
                raise Invalid(f"the input '{formal.name}' cannot be {item.dtype.name}")


def has_function_body(schema: OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def function_body(
    node: Node, opset: int, items: Sequence[Item], attributes: Mapping[str, Any]
) -> Function | None:
    """The operator written in other operators, for these input types and attributes."""
    schema: Any = find_schema(node.domain, node.op, opset)
    if not has_function_body(schema):
        return None
    contextual = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if contextual
        else schema.function_opset_versions
    )
    version = max((v for v in versions if v <= opset), default=min(versions))
    if contextual:
        types = [_type_proto(item).SerializeToString() for item in items]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, _node_proto(node, schema, items, attributes).SerializeToString(), types
            )
        except Exception as error:  # ONNX's errors have no common base.
            raise Invalid(f"ONNX cannot expand it: {error}") from None
    else:
        body = schema.get_function_with_opset_version(version)
    if not body:
        return None
    proto = onnx.FunctionProto.FromString(body)
    del proto.output[len(node.outputs) :]  # A body may list optional outputs that it does not make.
    function = decode_function(proto)
    return Function(
        function.body.rewritten(without_dead_nodes),
        function.opsets,
        attribute_defaults(node.domain, node.op, opset),
    )


def _node_proto(
    node: Node, schema: Any, items: Sequence[Item], attributes: Mapping[str, Any]
) -> onnx.NodeProto:
    inputs = [
        name if item is not None else "" for name, item in zip(node.inputs, items, strict=True)
    ]
    proto = helper.make_node(node.op, inputs, node.outputs, domain=node.domain)
    for name, value in attributes.items():
        if name not in schema.attributes:
            raise Invalid(f"the operator has no attribute '{name}'")
        if isinstance(value, Subgraph):
            value = value.graph.proto
        elif isinstance(value, np.ndarray):
            value = onnx.numpy_helper.from_array(value)
        kind: Any = int(schema.attributes[name].type)
        value = float(value) if kind == AttributeProto.FLOAT else value
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return proto


def _type_proto(item: Item) -> onnx.TypeProto:
    if isinstance(item, list):
        return helper.make_sequence_type_proto(_type_proto(item[0] if item else None))
    if not isinstance(item, Value):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in item.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), shape)


def float16_inputs(node: Node, opset: int) -> list[bool]:
    """For each input, whether it may be float16 and the first result then is too."""
    schema: Any = find_schema(node.domain, node.op, opset)
    if schema is None:
        return [node.domain == "com.microsoft"] * len(node.inputs)
    allowed = ["tensor(float16)" in formal.types for formal in (schema.outputs[0], *schema.inputs)]
    return [allowed[0] and allowed[min(i + 1, len(allowed) - 1)] for i in range(len(node.inputs))]
