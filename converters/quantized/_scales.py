"""Reads and checks the scales and zero points that quantized operators share."""

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement.broadcasting import require_broadcast
from onnx2trt_layers.layers.movement.shuffle import channels_first, channels_last, with_rank
from onnx2trt_layers.network import DType, Value, dtypes
from onnx2trt_layers.quantization.levels import Levels, Scaled, as_float32, levels_of
from onnx2trt_layers.quantization.rounding import quantize

MICROSOFT = "com.microsoft"


def check_scale(name: str, scale: Value, *, prunable: bool, of: Value | None = None) -> None:
    """A `prunable` scale may be zero for some channels, or for all `of` a tensor of one number."""
    if scale.array is None or not scale.array.size:
        return
    numbers = dtypes.convert(scale.array, dtypes.FLOAT32)
    hint = "Quantize the model again, with calibration data that reaches this tensor"
    if not np.isfinite(numbers).all():
        raise Invalid(f"{name} must be finite, but holds NaN or infinity", hint=hint)
    if numbers.all() or (prunable and numbers.any()):
        return
    if not prunable or of is None or of.array is None or np.any(of.array != of.array.flat[:1]):
        raise Invalid(f"{name} is zero, and a scale must not be", hint=hint)


def spread(name: str, parameter: Value, x: Value, axis: int | None) -> Value:
    """A scale or zero point for all of `x`, or for each index of `axis`, ready to broadcast."""
    if parameter.size == 1:
        return layers.reshape(parameter, ())
    if axis is None or parameter.rank != 1:
        allowed = "one element" if axis is None else "one element, or be a vector"
        raise Invalid(f"{name} must have {allowed}, but has the shape {list(parameter.shape)}")
    length, size = parameter.size, x.shape[x.axis(axis)]
    reason = f"{name} has {length} elements, but axis {x.axis(axis)} of {x} has size {size}"
    require_broadcast(x.net, [length], [size], reason)
    return layers.along(parameter, axis, x.rank)


def _spread_over_matrices(name: str, parameter: Value, x: Value, axis: int | None) -> Value:
    """As `spread`, or with a row or column of its own for each matrix in a batch."""
    if parameter.rank < 2 or parameter.size == 1 or axis not in (-1, -2):
        return spread(name, parameter, x, axis)
    reason = f"{name} has the shape {list(parameter.shape)}, which does not fit {x}"
    require_broadcast(x.net, parameter.shape, x.shape, reason)
    return with_rank(parameter, x.rank)


def zero_or_default(name: str, x: Value, zero: Value | None, dtype: DType) -> Value:
    """A zero point as float32."""
    if zero is None:
        return x.net.constant(0, dtypes.FLOAT32)
    if zero.dtype != dtype:
        raise Invalid(f"{name} is {zero.dtype.name}, but its tensor is {dtype.name}")
    if dtypes.is_float(dtype):
        x.net.facts.zeros |= zero.sources
    return as_float32(zero)


def uniform(zero: Value) -> Value:
    """Equal zero points as one, which more builders can see through."""
    if zero.array is not None and zero.array.size and zero.is_all(zero.array.flat[0]):
        return zero.net.constant(zero.array.flat[0])
    return zero


def read_levels(name: str, x: Value, zero: Value | None, axis: int | None = None) -> Levels:
    """`axis` is the one along which the zero point may vary."""
    what = f"the zero point of {name}"
    floats = zero_or_default(what, x, zero, x.dtype)
    return levels_of(x, uniform(_spread_over_matrices(what, floats, x, axis)))


def read_scaled(
    name: str, x: Value, scale: Value, zero: Value | None, axis: int | None = None
) -> Scaled:
    what = f"the scale of {name}"
    check_scale(what, scale, prunable=True)
    scale = _spread_over_matrices(what, layers.cast(scale, dtypes.FLOAT32), x, axis)
    return Scaled(read_levels(name, x, zero, axis), scale)


def read_output(scale: Value, zero: Value | None, default: DType) -> tuple[Value, Value, DType]:
    """The float32 scale and zero point, and the type, of an output that is quantized as a whole."""
    check_scale("the output's scale", scale, prunable=False)
    dtype = default if zero is None else zero.dtype
    floats = zero_or_default("the output's zero point", scale, zero, dtype)
    return (
        spread("the output's scale", layers.cast(scale, dtypes.FLOAT32), scale, None),
        spread("the output's zero point", floats, scale, None),
        dtype,
    )


def quantize_output(real: Value, scale: Value, zero: Value | None, default: DType) -> Value:
    return quantize(real, *read_output(scale, zero, default))


def to_channels_first(x: Value, is_last: int) -> Value:
    if x.rank < 3:
        raise Invalid(f"the input must have rank 3 or more, not {x.rank}")
    return channels_first(x) if is_last else x


def from_channels_first(x: Value, is_last: int) -> Value:
    return channels_last(x) if is_last else x
