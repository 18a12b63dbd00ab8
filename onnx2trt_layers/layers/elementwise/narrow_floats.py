"""Rounds to the values of 8-, 6- and 4-bit floats, without leaving the wide type.

Only comparisons, rounding, and products with powers of two are used. They are exact in any order,
which a GPU's logarithms, powers and divisions are not.
"""

import math

import ml_dtypes
import numpy as np

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.elementwise.operations import equal, unary
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.network import DType, Value, dtypes

POWERS_OF_TWO: DType = np.dtype(ml_dtypes.float8_e8m0fnu)


def round_to(x: Value, dtype: DType, *, saturate: bool, round_mode: str) -> Value:
    """The nearest values of `dtype`, ties to even. `round_mode` rules only float8_e8m0fnu."""
    if dtype == POWERS_OF_TWO:
        return _round_to_power_of_two(x, saturate, round_mode)
    info = ml_dtypes.finfo(dtype)
    largest = float(info.max)
    unit, inverse = _binade(unary("ABS", x), info.minexp, info.maxexp)
    rounded = unary("ROUND", x * inverse * 2.0**info.nmant) * (unit * 2.0**-info.nmant)
    beyond = largest if saturate else _stored(math.inf, dtype)
    rounded = select(rounded > largest, beyond, select(rounded < -largest, -beyond, rounded))
    if not math.isnan(_stored(math.nan, dtype)):
        rounded = select(unary("ISNAN", x), _stored(math.nan, dtype), rounded)
    if math.copysign(1, _stored(-0.0, dtype)) > 0:
        rounded = select(equal(rounded, 0), 0, rounded)
    return rounded


def _binade(magnitude: Value, lowest: int, highest: int) -> tuple[Value, Value]:
    """The largest power of two that is at most `magnitude`, and its inverse, by bisection.

    The exponent is at least `lowest`, and is right up to `highest`, at most 127 above that.
    """
    unit, inverse = (magnitude.net.constant(2.0**n, magnitude.dtype) for n in (lowest, -lowest))
    for bit in reversed(range((highest - lowest).bit_length())):
        factor = 2.0 ** (1 << bit)
        raised = unit * factor
        stays = magnitude < raised
        unit, inverse = select(stays, unit, raised), select(stays, inverse, inverse * (1 / factor))
    return unit, inverse


def _round_to_power_of_two(x: Value, saturate: bool, round_mode: str) -> Value:
    smallest, largest = 2.0**-127, 2.0**127
    magnitude = unary("ABS", x)
    unit = select(magnitude < 1, _binade(magnitude, -126, 0)[0], _binade(magnitude, 0, 127)[0])
    unit = select(magnitude < 2 * smallest, smallest, unit)
    if round_mode == "up":
        unit = select(magnitude > unit, unit * 2, unit)
    elif round_mode == "nearest":
        unit = select(magnitude < unit * 1.5, unit, unit * 2)
    elif round_mode != "down":
        raise Invalid(f"round_mode '{round_mode}' is none of 'up', 'down' and 'nearest'")
    if saturate:
        return select(unary("ISNAN", x), math.nan, select(unit > largest, largest, unit))
    outside = unary("ISNAN", x) | unary("ISINF", x) | (unit > largest) | (magnitude < smallest)
    return select(outside, math.nan, unit)


def _stored(number: float, dtype: DType) -> float:
    """What becomes of a special value in `dtype`."""
    return float(dtypes.convert(np.array(number, np.float32), dtype))
