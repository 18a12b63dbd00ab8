"""The normalization and scale layers, and the same statistics spelled out where they do not fit."""

from collections.abc import Sequence

import numpy as np

from onnx2trt_layers.layers.broadcasting import broadcast_shape
from onnx2trt_layers.layers.casting import cast, widened
from onnx2trt_layers.layers.elementwise import unary
from onnx2trt_layers.layers.reducing import axes_mask, reduce
from onnx2trt_layers.layers.shuffling import along, static_shape, with_rank, with_static_axis
from onnx2trt_layers.layers.slicing import expand
from onnx2trt_layers.network import Value, dtypes


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, `x` less the mean, and the variance; in float32 at least, with the axes kept."""
    x = widened(x)
    mean = reduce("AVG", x, axes, keep=True)
    centred = x - mean
    return mean, centred, reduce("AVG", centred * centred, axes, keep=True)


def inverse_root(x: Value) -> Value:
    return unary("RECIP", unary("SQRT", x))


def layer_norm(x: Value, axis: int, scale: Value, bias: Value | None, epsilon: float) -> Value:
    """Normalizes over the axes from `axis` on. `scale` and `bias` broadcast to `x`."""
    axis = x.axis(axis)
    axes = range(axis, x.rank)
    scale = cast(scale, x.dtype)
    bias = x.net.constant(0, x.dtype) if bias is None else cast(bias, x.dtype)
    normalized = (1,) * axis + x.shape[axis:]
    weights = broadcast_shape(x.net, (1,) * x.rank, scale.shape, bias.shape)
    if static_shape(normalized) is None and static_shape(weights) and 1 not in weights[axis:]:
        normalized = (1,) * axis + weights[axis:]
    varies_outside = weights[:axis] != normalized[:axis] or len(weights) != x.rank
    if varies_outside or static_shape(normalized) is None or not _needs_layer(x):
        return _spelled_out(x, axes, scale, bias, epsilon)
    broadcast_shape(x.net, x.shape, weights)
    return _add_layer(x, axes, expand(scale, normalized), expand(bias, normalized), epsilon)


def _needs_layer(x: Value) -> bool:
    return x.array is None and 0 not in x.shape


def _spelled_out(x: Value, axes: Sequence[int], scale: Value, bias: Value, epsilon: float) -> Value:
    _, centred, variance = moments(x, axes)
    return cast(centred * inverse_root(variance + epsilon), x.dtype) * scale + bias


def _add_layer(
    x: Value, axes: Sequence[int], scale: Value, bias: Value, epsilon: float, groups: int = 1
) -> Value:
    """The layer keeps its statistics in float32, whatever the type of `x`."""
    net = x.net
    kind = (
        "normalization_v2" if hasattr(net.definition, "add_normalization_v2") else "normalization"
    )
    operands = x, with_rank(scale, x.rank), with_rank(bias, x.rank), axes_mask(axes)
    return net.add(
        kind, *operands, dtype=x.dtype, shape=x.shape, epsilon=epsilon, num_groups=groups
    )


def scale_channels(x: Value, scale: Value, shift: Value) -> Value:
    """`x * scale + shift` for vectors along axis 1. A scale layer merges into a convolution."""
    net = x.net
    if scale.array is not None and shift.array is not None:
        arrays = [dtypes.convert(a, dtypes.carrier(x.dtype)) for a in (shift.array, scale.array)]
        if x.rank in (4, 5) and _needs_layer(x) and np.isfinite(arrays).all():
            x = with_static_axis(x, 1, scale.array.size)
            weights = [net.weights.hold(array) for array in arrays]
            layer = net.layer(
                "scale_nd",
                x,
                net.trt.ScaleMode.CHANNEL,
                *weights,
                net.weights.hold(arrays[0][:0]),
                1,
            )
            for name, array in zip(("shift", "scale"), arrays, strict=True):
                net.weights.record(layer, name, array)
            return net.wrap(net.output_of(layer), x.dtype, x.shape)
    wide = widened(x)
    scale, shift = (along(cast(vector, wide.dtype), 1, x.rank) for vector in (scale, shift))
    return cast(wide * scale + shift, x.dtype)
