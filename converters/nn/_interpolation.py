"""Interpolation filters, and the float arithmetic that sampling positions need."""

from onnx2trt_layers import layers
from onnx2trt_layers.network import Size, Value, dtypes


def number(like: Value, size: Size | float) -> Value:
    """A size as a float32 scalar in the network of `like`."""
    return like.net.constant(size, dtypes.FLOAT32)


def floor(x: Value) -> Value:
    return layers.unary("FLOOR", x)


def ceil(x: Value) -> Value:
    return layers.unary("CEIL", x)


def linear_filter(offset: Value) -> Value:
    """The weight of an element `offset` away from the sampled position."""
    return layers.maximum(1 - layers.unary("ABS", offset), 0)


def cubic_filter(offset: Value, a: float) -> Value:
    d = layers.minimum(layers.unary("ABS", offset), 2)
    near = (d * (a + 2) - (a + 3)) * d * d + 1
    return layers.select(d > 1, (d - 1) * (d - 2) * (d - 2) * a, near)


def clamped_index(position: Value, length: Size | Value) -> Value:
    """The index of the element at a whole position, or of the edge that it lies beyond."""
    bounded = layers.clip(position, 0, _last(position, length))
    return layers.maximum(layers.cast(bounded, dtypes.INT32), 0)  # NaN casts to anything.


def is_inside(position: Value, length: Size | Value) -> Value:
    return ~((position < 0) | (position > _last(position, length)))


def _last(like: Value, length: Size | Value) -> Value:
    return length - 1 if isinstance(length, Value) else number(like, length - 1)
