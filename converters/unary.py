"""Functions of one tensor."""

import math
from collections.abc import Sequence

from onnx2trt_layers import layers
from onnx2trt_layers.layers.casting import real, widened
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value

# Below this, 1 + x has lost too many digits of x, and these series are as exact as float32.
_NEAR_ZERO = 0.125
_LOG1P_SERIES = [(-1) ** (n + 1) / n for n in range(1, 9)]
_EXPM1_SERIES = [1 / math.factorial(n) for n in range(1, 7)]


@converter("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Sqrt", "Exp", "Log")
@converter("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
def unary(net: Network, x: Value, *, node: NodeInfo) -> Value:
    return layers.unary(node.op.upper(), x)


@converter("Reciprocal")
def reciprocal(net: Network, x: Value) -> Value:
    return layers.unary("RECIP", x)


@converter("Erf")
def error_function(net: Network, x: Value) -> Value:
    return layers.cast(layers.unary("ERF", real(x)), x.dtype)


@converter("IsNaN")
def is_nan(net: Network, x: Value) -> Value:
    return layers.unary("ISNAN", x)


@converter("IsInf")
def is_infinite(net: Network, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    if not detect_negative and not detect_positive:
        return layers.full(net, x.shape, False, bool)
    infinite = layers.unary("ISINF", x)
    if detect_negative and detect_positive:
        return infinite
    return infinite & (x < 0 if detect_negative else x > 0)


@converter("Log1p")
def log_of_one_plus(net: Network, x: Value) -> Value:
    wide = widened(x)
    return layers.cast(_near_zero(wide, _LOG1P_SERIES, layers.unary("LOG", wide + 1)), x.dtype)


@converter("Expm1")
def exp_less_one(net: Network, x: Value) -> Value:
    wide = widened(x)
    return layers.cast(_near_zero(wide, _EXPM1_SERIES, layers.unary("EXP", wide) - 1), x.dtype)


def _near_zero(x: Value, series: Sequence[float], elsewhere: Value) -> Value:
    """`series` has the coefficients of x, x ** 2 and so on."""
    total = x * series[-1]
    for coefficient in reversed(series[:-1]):
        total = (total + coefficient) * x
    return layers.select(layers.unary("ABS", x) < _NEAR_ZERO, total, elsewhere)
