"""A digest that two models share if they differ only in their weights, and in inner names."""

import hashlib
import math
from collections.abc import Iterator

import onnx
from onnx import AttributeProto, TensorProto

from onnx2trt_layers.frontend.decoding import decode_declared
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import domain_name, opset_versions
from onnx2trt_layers.frontend.tensors import read_tensor

#: So few int64 numbers are sizes, axes or pads, and no weights.
_MOST_SIZES = 16


def graph_digest(model: Model) -> str:
    proto, numbers = model.proto, dict[str, int]()

    def number(name: str) -> int:
        return numbers.setdefault(name, len(numbers)) if name else -1

    def tensor(stored: TensorProto) -> object:
        is_sizes = stored.data_type == TensorProto.INT64 and math.prod(stored.dims) <= _MOST_SIZES
        sizes = read_tensor(stored, model.data).tolist() if is_sizes else None
        return stored.data_type, list(stored.dims), sizes

    def attribute(item: AttributeProto) -> object:
        if item.HasField("g"):
            return list(body(item.g))
        if item.HasField("sparse_tensor"):
            return list(item.sparse_tensor.dims)
        if item.HasField("t"):
            return tensor(item.t)
        return item.ref_attr_name or onnx.helper.get_attribute_value(item)

    def nodes(owner: onnx.GraphProto | onnx.FunctionProto) -> Iterator[object]:
        for node in owner.node:
            attributes = sorted(node.attribute, key=lambda item: item.name)
            yield domain_name(node.domain), node.op_type, [*map(number, node.input)]
            yield [(item.name, attribute(item)) for item in attributes], [*map(number, node.output)]

    def body(graph: onnx.GraphProto) -> Iterator[object]:
        stored = {each.name: each for each in graph.initializer}
        yield [number(info.name) for info in graph.input if info.name not in stored]
        yield from nodes(graph)
        yield [number(info.name) for info in graph.output]
        yield sorted((numbers[name], tensor(stored[name])) for name in stored.keys() & numbers)

    weights = {each.name for each in proto.graph.initializer}
    inputs = [decode_declared(info) for info in proto.graph.input if info.name not in weights]
    parts = [
        sorted(opset_versions(proto.opset_import).items()),
        [
            (x.name, x.dtype, [n if isinstance(n, int) else 0 for n in x.shape or ()])
            for x in inputs
        ],
        [info.name for info in proto.graph.output],
        list(body(proto.graph)),
        [(function.name, list(nodes(function))) for function in proto.functions],
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
