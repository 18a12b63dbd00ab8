"""Takes floats apart and puts them together by exact arithmetic: no layer exposes their bits."""

import math

import ml_dtypes
import numpy as np

from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.elementwise.activations import clip
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.operations import equal, unary
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.indexing.gather import gather
from onnx2trt_layers.network import DType, Value, dtypes

_IEEE = (dtypes.FLOAT32, *dtypes.HALVES)


def decompose(magnitude: Value, lowest: int = -126) -> tuple[Value, Value]:
    """A finite float32 as a significand below 2, and an int32 exponent of `lowest` or more."""
    net, small = magnitude.net, magnitude < 1
    significand = select(small, magnitude * 2.0**-lowest, magnitude)
    exponent = select(small, net.constant(lowest, dtypes.INT32), 0)
    for step in (64, 32, 16, 8, 4, 2, 1):
        stays = significand < 2.0**step
        significand = select(stays, significand, significand * 2.0**-step)
        exponent = select(stays, exponent, exponent + step)
    return significand, exponent


def powers_of_two(exponent: Value, lowest: int, highest: int, dtype: DType) -> Value:
    """For exponents that lie within the two limits."""
    powers = [2**n for n in range(lowest, highest + 1)]
    table = np.array(powers, np.uint64 if dtypes.is_integer(dtype) else np.float64)
    return gather(
        exponent.net.constant(table, dtype),
        exponent - lowest if lowest else exponent,
        0,
        in_range=True,
    )


def bit_cast(x: Value, dtype: DType) -> Value:
    """The same bits as another type of the same width."""
    dtypes.carrier(dtype)  # Refuses what no tensor can hold.
    if dtypes.bits(dtype) != dtypes.bits(x.dtype):
        raise Invalid(f"{x.dtype.name} and {dtype.name} differ in width")
    if dtype == x.dtype:
        return x
    if x.array is not None:
        return x.net.constant(x.array.view(dtype))
    floats = [side for side in (x.dtype, dtype) if dtypes.is_float(side)]
    for side in floats:
        if side not in _IEEE:
            raise Unsupported(
                f"an engine holds {side.name} as float32, and has no access to its bits",
                hint="Reinterpret the bits outside the model",
            )
    if floats:
        x.net.note("Reinterpreting the bits of a float keeps neither sign nor payload of a NaN.")
    bits = _encode(x) if dtypes.is_float(x.dtype) else x
    return _decode(bits, dtype) if dtypes.is_float(dtype) else cast(bits, dtype)


def _encode(x: Value) -> Value:
    """The bits as a signed number, in an int32."""
    info, wide = ml_dtypes.finfo(x.dtype), cast(x, dtypes.FLOAT32)
    one, sign = 2**info.nmant, -(2 ** (info.bits - 1))
    infinity = -sign - one
    significand, exponent = decompose(unary("ABS", wide), info.minexp)
    # The leading 1 of a normal number's significand carries into the exponent field.
    bits = (exponent - info.minexp) * one + cast(significand * one, dtypes.INT32)
    bits = select(unary("ISINF", wide), infinity, bits)
    bits = select((wide < 0) | (unary("RECIP", wide) < 0), bits + sign, bits)
    return select(unary("ISNAN", wide), infinity + one // 2, bits)


def _decode(x: Value, dtype: DType) -> Value:
    info = ml_dtypes.finfo(dtype)
    signed = cast(cast(x, f"int{info.bits}"), dtypes.INT32)
    one, sign = 2**info.nmant, -(2 ** (info.bits - 1))
    infinity = -sign - one
    bits = select(signed < 0, signed - sign, signed)
    steps = clip(bits / one - 1, 0, info.maxexp - 1 - info.minexp)
    scale = powers_of_two(steps + info.minexp, info.minexp, info.maxexp - 1, dtypes.FLOAT32)
    size = cast(bits - steps * one, dtypes.FLOAT32) * (1 / one) * scale
    size = select(bits > infinity, math.nan, select(equal(bits, infinity), math.inf, size))
    return cast(select(signed < 0, -size, size), dtype)
