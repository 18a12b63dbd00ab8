"""ModelOpt's quantizing nodes in standard operators, with their codes carried as float32."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from onnx2trt_layers.accuracy.reference.rewriting import Rewrite
from onnx2trt_layers.frontend.external import ExternalData
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.tensors import read_tensor

_FLOAT, _FP4, _FP8 = TensorProto.FLOAT, ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn
_NARROW = (TensorProto.FLOAT4E2M1, TensorProto.FLOAT8E4M3FN)


def modelopt_rewrites(graphs: Iterable[GraphProto], data: ExternalData) -> dict[str, Rewrite]:
    """It widens the narrow floats that are stored, if the model has any such node."""
    graphs = list(graphs)
    if not any(node.domain == "trt" for graph in graphs for node in graph.node):
        return {}
    coded: set[str] = set()
    for graph in graphs:
        dequantized = {n.input[0] for n in graph.node if n.op_type.endswith("DequantizeLinear")}
        for tensor in graph.initializer:
            if tensor.data_type in _NARROW and tensor.name in dequantized:
                wide = read_tensor(tensor, data).astype(np.float16)
                tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
                coded.add(tensor.name)
        coded.update(
            x for n in graph.node if n.op_type == "TRT_FP4DynamicQuantize" for x in n.output
        )

    def standard(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str | None:
        return _dequantize(nodes, node, attributes) if node.input[0] in coded else None

    return {
        "trt.TRT_FP8QuantizeLinear": _quantize,
        "trt.TRT_FP8DequantizeLinear": _dequantize,
        "trt.TRT_FP4DynamicQuantize": _dynamic_quantize,
        "trt.DequantizeLinear": _dequantize,
        "DequantizeLinear": standard,
    }


def _rounded(nodes: Nodes, x: str, dtype: Any) -> str:
    """A step is a fixed part of the power of two below. At a power, either step gives the same."""
    op, info = nodes.op, ml_dtypes.finfo(dtype)
    two, largest = (nodes.constant(n, np.float32) for n in (2, float(info.max)))
    x = op("Max", op("Min", x, largest), op("Neg", largest))
    size = op("Max", op("Abs", x), nodes.constant(float(info.smallest_normal), np.float32))
    power = op("Floor", op("Div", op("Log", size), op("Log", two)))
    step = op("Pow", two, op("Sub", power, nodes.constant(info.nmant, np.float32)))
    return op("Mul", op("Round", op("Div", x, step)), step)


def _spread(nodes: Nodes, x: str, scale: str, attributes: dict[str, Any]) -> str:
    """As float32, and ready to broadcast."""
    op, constant = nodes.op, nodes.constant
    scale, axis = op("Cast", scale, to=_FLOAT), attributes.get("axis", 1)
    if size := attributes.get("block_size", 0):
        places = op("Range", constant(0), op("Gather", op("Shape", x), constant(axis)), constant(1))
        return op("Gather", scale, op("Div", places, constant(size)), axis=axis)
    rank = op("Size", op("Shape", x))
    along = op("Mod", constant(axis), op("Max", rank, constant(1)))
    is_axis = op("Equal", op("Range", constant(0), rank, constant(1)), along)
    return op("Reshape", scale, op("Where", is_axis, constant(-1), constant(1)))


def _quantize(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    x, scale = node.input[:2]
    quotient = nodes.op("Div", nodes.op("Cast", x, to=_FLOAT), _spread(nodes, x, scale, attributes))
    return _rounded(nodes, quotient, _FP8)


def _dequantize(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    op, (x, scale, *zero) = nodes.op, node.input
    levels = op("Cast", x, to=_FLOAT)
    if any(zero) and node.op_type == "DequantizeLinear" and node.domain:
        levels = op("Sub", levels, _spread(nodes, x, zero[0], attributes))
    real = op("Mul", levels, _spread(nodes, x, scale, attributes))
    if code := attributes.get("output_dtype"):
        return op("Cast", real, to=code)
    return op("CastLike", real, scale) if nodes.opset >= 15 else real


def _dynamic_quantize(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str]:
    op, constant = nodes.op, nodes.constant
    blocks = {"axis": attributes.get("axis", 1), "block_size": attributes.get("block_size", 16)}
    axis, size = blocks.values()
    x, unit = (op("Cast", name, to=_FLOAT) for name in node.input[:2])
    length, sizes = op("Gather", op("Shape", x), constant(axis)), op("Abs", x)
    members = (op("Range", constant(first), length, constant(size)) for first in range(size))
    peaks = op("Max", *(op("Gather", sizes, places, axis=axis) for places in members))
    scales = _rounded(nodes, op("Div", op("Div", peaks, constant(6, np.float32)), unit), _FP8)
    divisors = _spread(nodes, x, op("Mul", scales, unit), blocks)
    is_used = op("Greater", divisors, constant(0, np.float32))
    return [_rounded(nodes, op("Where", is_used, op("Div", x, divisors), divisors), _FP4), scales]
