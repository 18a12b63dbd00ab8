"""Rounds real numbers to levels."""

from dataclasses import replace

from onnx2trt_layers.layers.elementwise.activations import activation, clip
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.operations import (
    equal,
    exact_quotient,
    maximum,
    minimum,
    unary,
)
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.math.reduce import reduce
from onnx2trt_layers.network import DType, Value, dtypes
from onnx2trt_layers.network.dtypes import FLOAT32
from onnx2trt_layers.quantization.levels import (
    Levels,
    RoundedFloats,
    Scaled,
    are_same,
    known_scaled,
    plus,
    roundings_of,
)


def quantize(x: Value, scale: Value, zero: Value, dtype: DType, *, saturate: bool = True) -> Value:
    """`x / scale + zero` in `dtype`. The division is done in the type of `scale`."""
    wide_scale = cast(scale, FLOAT32)
    if not dtypes.is_integer(dtype):
        return _to_narrow_floats(x, scale, zero, dtype, saturate)
    scaled = known_scaled(x) if x.dtype == scale.dtype == FLOAT32 else None
    if (
        scaled is not None
        and scaled.levels.dtype == dtype
        and are_same(scaled.scale, wide_scale)
        and are_same(scaled.levels.zero, zero)
    ):
        return scaled.levels.quantized()
    x = cast(x, scale.dtype)
    levels = round_to_levels(cast(exact_quotient(x, scale), FLOAT32), zero, dtype)
    return replace(levels, source=(x, scale) if x.dtype == FLOAT32 else None).quantized()


def _to_narrow_floats(x: Value, scale: Value, zero: Value, dtype: DType, saturate: bool) -> Value:
    def rounded() -> Value:
        quotient = cast(x, FLOAT32) / cast(scale, FLOAT32)  # In 16 bits it would be rounded twice.
        return cast(plus(quotient, zero), dtype, saturate=saturate)

    if x.array is not None or not (saturate and zero.is_all(0) and scale.rank == 0):
        return rounded()
    return x.net.defer(dtype, x.shape, rounded, RoundedFloats(x, cast(scale, FLOAT32)))


def round_to_levels(x: Value, zero: Value, dtype: DType) -> Levels:
    """Rounds half to even, and saturates so that `zero` can be added within `dtype`."""
    low, high = dtypes.integer_range(dtype)
    if x.array is None and zero.array is not None and zero.rank == 0:
        x = activation("CLIP", x, alpha=low - float(zero.array), beta=high - float(zero.array))
    else:
        x = clip(x, low - zero, high - zero)
    rounded = unary("ROUND", x)
    if rounded.array is None:
        roundings_of(x.net).levels[rounded.tensor.name] = rounded
    return Levels(rounded, zero, dtype)


def quantize_dynamically(x: Value) -> Scaled:
    """`x` as uint8, with the scale and zero point that span its elements and 0."""
    roundings_of(x.net).has_dynamic_scales = True
    low = minimum(reduce("MIN", x, range(x.rank)), 0)
    high = maximum(reduce("MAX", x, range(x.rank)), 0)
    scale = select(equal(high, low), 1, (high - low) / 255)
    zero = round_to_levels(-low / scale, x.net.constant(0, FLOAT32), dtypes.UINT8).value
    return Scaled(round_to_levels(exact_quotient(x, scale), zero, dtypes.UINT8), scale)
