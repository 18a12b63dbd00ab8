"""Mends what old or careless exporters write, where the meaning is beyond doubt."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import AttributeProto

from onnx2trt_layers.frontend.protos import all_graphs, all_nodes, copy_of, declared_in

_ATTRIBUTE_TYPES = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}


def repaired(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if it needs no repair, else a copy."""
    if not any(_odd_names(model)) and not any(_untyped_attributes(model)):
        return model
    model = copy_of(model)
    for owner, key in list(_odd_names(model)):
        if isinstance(key, int):
            owner[key] = _escaped(owner[key])
        else:
            setattr(owner, key, _escaped(getattr(owner, key)))
    for attribute in _untyped_attributes(model):
        kinds = (_ATTRIBUTE_TYPES.get(field.name) for field, _ in attribute.ListFields())
        attribute.type = next(filter(None, kinds), AttributeProto.INTS)
    return model


def _untyped_attributes(model: onnx.ModelProto) -> Iterator[AttributeProto]:
    """The first version of ONNX left the type to be told from the value."""
    for node in all_nodes(model):
        yield from (item for item in node.attribute if not item.type and not item.ref_attr_name)


def _escaped(name: str | bytes) -> str:
    text = name if isinstance(name, str) else name.decode(errors="backslashreplace")
    return text.replace("\0", "\\x00")


def _odd_names(model: onnx.ModelProto) -> Iterator[tuple[Any, str | int]]:
    """Where names hold a NUL, at which TensorRT would cut them, or are not UTF-8."""
    for message, fields, lists in _named(model):
        for field in fields:
            name = getattr(message, field)
            if isinstance(name, bytes) or "\0" in name:
                yield message, field
        for names in lists:
            for index, name in enumerate(names):
                if isinstance(name, bytes) or "\0" in name:
                    yield names, index


def _named(model: onnx.ModelProto) -> Iterator[tuple[Any, tuple[str, ...], tuple[Any, ...]]]:
    """Each message that holds names, with its single names' fields and its lists of names."""
    imports, attributes = list(model.opset_import), []
    for function in model.functions:
        lists = function.input, function.output, function.attribute
        yield function, ("name", "domain", "overload"), lists
        imports += function.opset_import
        attributes += function.attribute_proto
    for node in all_nodes(model):
        yield node, ("name", "op_type", "domain", "overload"), (node.input, node.output)
        attributes += node.attribute
    yield from ((entry, ("domain",), ()) for entry in imports)
    yield from ((attribute, ("name", "ref_attr_name"), ()) for attribute in attributes)
    for graph in all_graphs(model):
        yield from ((message, ("name",), ()) for message in declared_in(graph))
        for info in (*graph.input, *graph.output):
            yield from ((dim, ("dim_param",), ()) for dim in info.type.tensor_type.shape.dim)
