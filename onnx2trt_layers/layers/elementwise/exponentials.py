"""log(1 + x) and exp(x) - 1, keeping the digits of a small x that 1 + x would lose."""

import math
from collections.abc import Sequence

from onnx2trt_layers.layers.elementwise.cast import cast, widened
from onnx2trt_layers.layers.elementwise.operations import unary
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.network import Value

# Below this, the series are as exact as float32.
_NEAR_ZERO = 0.125
_LOG1P_SERIES = [(-1) ** (n + 1) / n for n in range(1, 9)]
_EXPM1_SERIES = [1 / math.factorial(n) for n in range(1, 7)]


def log1p(x: Value) -> Value:
    wide = widened(x)
    return cast(_near_zero(wide, _LOG1P_SERIES, unary("LOG", wide + 1)), x.dtype)


def expm1(x: Value) -> Value:
    wide = widened(x)
    return cast(_near_zero(wide, _EXPM1_SERIES, unary("EXP", wide) - 1), x.dtype)


def _near_zero(x: Value, series: Sequence[float], elsewhere: Value) -> Value:
    """`series` has the coefficients of x, x ** 2 and so on."""
    total = x * series[-1]
    for coefficient in reversed(series[:-1]):
        total = (total + coefficient) * x
    return select(unary("ABS", x) < _NEAR_ZERO, total, elsewhere)
