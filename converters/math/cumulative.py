"""Running sums and products."""

import math
import operator

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.math.cumulative import cumulative_sum, scan
from onnx2trt_layers.lowering import Ints, NodeInfo, converter
from onnx2trt_layers.network import Network, Value


@converter("CumSum", "CumProd")
def cumulative(
    net: Network, x: Value, axis: Ints, *, exclusive: int, reverse: int, node: NodeInfo
) -> Value:
    if len(axis) != 1:
        raise Invalid(f"the axis must have one element, not {len(axis)}")
    options = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    if node.op == "CumSum":
        return cumulative_sum(x, axis[0], **options)
    return scan(operator.mul, 1, x, axis[0], **options)


@converter("LogCumSumExp")
def log_cumulative_sum_exp(net: Network, x: Value, *, axis: int) -> Value:
    return scan(_log_add_exp, -math.inf, x, axis)


def _log_add_exp(a: Value, b: Value) -> Value:
    gap = layers.select(layers.equal(a, b), 0, layers.unary("ABS", a - b))  # inf - inf is NaN.
    return layers.maximum(a, b) + layers.unary("LOG", 1 + layers.unary("EXP", -gap))
