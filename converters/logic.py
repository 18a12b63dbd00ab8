"""Comparisons and logic."""

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value, dtypes


@converter("Equal", "Less", "Greater", "And", "Or", "Xor")
def binary(net: Network, a: Value, b: Value, *, node: NodeInfo) -> Value:
    return layers.binary(node.op.upper(), a, b)


@converter("LessOrEqual", "GreaterOrEqual")
def or_equal(net: Network, a: Value, b: Value, *, node: NodeInfo) -> Value:
    lesser, greater = (a, b) if node.op == "LessOrEqual" else (b, a)
    if dtypes.is_float(a.dtype):  # NaN is neither greater, nor less or equal.
        return (lesser < greater) | layers.equal(a, b)
    return ~(lesser > greater)


@converter("Not")
def negation(net: Network, x: Value) -> Value:
    return ~x


@converter("Where")
def where(net: Network, condition: Value, if_true: Value, if_false: Value) -> Value:
    return layers.select(condition, if_true, if_false)
