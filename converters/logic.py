"""Comparisons and logic."""

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value


@converter("Equal", "Less", "Greater", "And", "Or", "Xor")
def binary(net: Network, a: Value, b: Value, *, node: NodeInfo) -> Value:
    return layers.binary(node.op.upper(), a, b)


@converter("Not")
def negation(net: Network, x: Value) -> Value:
    return ~x


@converter("Where")
def where(net: Network, condition: Value, if_true: Value, if_false: Value) -> Value:
    return layers.select(condition, if_true, if_false)
