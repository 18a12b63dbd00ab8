"""Remainders, which TensorRT has no layer for."""

import math

import numpy as np

from onnx2trt_layers.layers.elementwise.activations import clip
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.operations import unary
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.math.float_bits import decompose, powers_of_two
from onnx2trt_layers.layers.movement.broadcasting import broadcast_shape, same_type
from onnx2trt_layers.layers.movement.folding import computable
from onnx2trt_layers.network import Value, dtypes

_FRACTION_BITS = 23
#: How far a float32 significand can be shifted in an int64, and how often to span all exponents.
_SHIFT, _SHIFTS = 39, 7


def remainder(a: Value, b: Value, *, floored: bool) -> Value:
    """It has the sign of `b` if `floored`, else that of `a`."""
    a, b = same_type(a, b)
    if dtypes.is_integer(a.dtype):
        return a - (a // b if floored else a / b) * b
    broadcast_shape(a.net, a.shape, b.shape)
    if a.array is not None and b.array is not None:
        with np.errstate(all="ignore"):
            result = (np.mod if floored else np.fmod)(computable(a.array), computable(b.array))
        return a.net.constant(result, a.dtype)
    x, y = cast(a, dtypes.FLOAT32), cast(b, dtypes.FLOAT32)
    size = _of_magnitudes(unary("ABS", x), unary("ABS", y))
    if floored:
        size = select(((x < 0) ^ (y < 0)) & (size > 0), unary("ABS", y) - size, size)
    return cast(select((y if floored else x) < 0, -size, size), a.dtype)


def _of_magnitudes(x: Value, y: Value) -> Value:
    """`x - floor(x / y) * y` can be off by a whole `y`, so significands are divided as integers."""
    if y.array is not None and np.all((np.frexp(y.array)[0] == 0.5) & (y.array >= 1)):
        return x - unary("FLOOR", x * (1 / y)) * y  # Exact for a power of two.
    defined = (x < math.inf) & (y > 0)
    divides = (y > 0) & (y < math.inf)
    rest, exponent = _as_integer(select(x < math.inf, x, 0))
    divisor, unit = _as_integer(select(divides, y, 1))
    distance = exponent - unit
    for done in range(0, _SHIFT * _SHIFTS, _SHIFT):
        rest *= powers_of_two(clip(distance - done, 0, _SHIFT), 0, _SHIFT, dtypes.INT64)
        rest -= rest / divisor * divisor
    scale = powers_of_two(unit, -126, 127, dtypes.FLOAT32)
    result = cast(rest, dtypes.FLOAT32) * 2.0**-_FRACTION_BITS * scale
    return select(defined, select(x < y, x, result), math.nan)


def _as_integer(magnitude: Value) -> tuple[Value, Value]:
    significand, exponent = decompose(magnitude)
    return cast(significand * 2.0**_FRACTION_BITS, dtypes.INT64), exponent
