"""The normalization and scale layers, and the same statistics spelled out where they do not fit."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx2trt_layers.layers.elementwise.cast import OtherFloats, cast, widened
from onnx2trt_layers.layers.elementwise.operations import binary, unary
from onnx2trt_layers.layers.fused_kernels import follows_convolution
from onnx2trt_layers.layers.math.cumulative import shifted
from onnx2trt_layers.layers.math.reduce import axes_mask, reduce
from onnx2trt_layers.layers.movement.broadcasting import broadcast_shape, require_broadcast
from onnx2trt_layers.layers.movement.shuffle import (
    Shuffle,
    along,
    channels_first,
    channels_last,
    reshape,
    static_shape,
    transpose,
    with_rank,
    with_static_axis,
)
from onnx2trt_layers.layers.movement.slice import expand, narrow
from onnx2trt_layers.network import Size, Value, dims, dtypes
from onnx2trt_layers.network.choices import Form
from onnx2trt_layers.target import faults
from onnx2trt_layers.target.target import Capability

_NORMALIZATION, _SPELLED_OUT = "instance normalization", "spelled out"
CHANNEL_GROUPS = "normalization groups"
_MANY_PIXELS, _MANY_TERMS = 2**16, 2**14
_SECOND_VERSION = Capability.of_layer("normalization_v2")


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
    weights = broadcast_shape(x.net, (1,) * x.rank, scale.shape, bias.shape)
    reason = f"the scale and bias, {list(weights)}, do not broadcast to {list(x.shape)}"
    require_broadcast(x.net, weights, x.shape, reason)
    sizes = (x.shape[i] if weights[i] == 1 else weights[i] for i in axes)
    normalized = (*[1] * axis, *sizes)
    if set(weights[:axis]) - {1} or static_shape(normalized) is None or not _needs_layer(x):
        return _spelled_out(x, axes, scale, bias, epsilon)
    return _add_layer(x, axes, expand(scale, normalized), expand(bias, normalized), epsilon)


def instance_norm(x: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    """Normalizes each channel of each sample. `scale` and `bias` are vectors along axis 1."""
    if (image := _in_groups(x)) is not None:
        if image.shape[1] == x.shape[1] and x.net.target.has(faults.GROUP_KERNEL):
            return reshape(instance_norm(image, scale, bias, epsilon), x.shape)
        if x.shape[1] == 1 and image.rank > 3 and _takes_pixels_first(image):
            return reshape(_by_pixel(image, scale, bias, epsilon), x.shape)
        if not _has_group_kernel(image, x.shape[1]):
            scale, bias = (along(cast(vector, x.dtype), 1, x.rank) for vector in (scale, bias))
            return _spelled_out(x, [2], scale, bias, epsilon)
    if (halves := _choose_halves(x, scale, bias)) is not None:
        return halves(x, scale, bias, epsilon)
    return _per_channel_norm(x, scale, bias, epsilon, 1)


def _in_groups(x: Value) -> Value | None:
    """The tensor that `x` holds in groups, as PyTorch exports a group normalization."""
    plan = x.origin
    while isinstance(plan, OtherFloats):
        plan = plan.source.origin
    if x.rank != 3 or not isinstance(plan, Shuffle) or plan.second is not None:
        return None
    first = plan.source if plan.first is None else transpose(plan.source, plan.first)
    for image in (first, plan.given):
        if image is None or image.rank < 3 or image.shape[0] != x.shape[0]:
            continue
        if image.rank > 3 or image.shape[1] != x.shape[1]:
            return cast(image, x.dtype)
    return None


def _has_group_kernel(image: Value, groups: Size) -> bool:
    """Tells whether TensorRT's own kernel for a group normalization of `image` works."""
    net, is_wide = image.net, image.dtype != dtypes.FLOAT16 and image.rank > 3 and groups != 1
    if net.target.has(faults.GROUP_KERNEL) and not _is_power_of_two(groups):
        return False
    may_lack = is_wide and _needs_layer(image) and net.target.has(faults.MISSING_GROUP_KERNEL)
    return not may_lack or (image.rank == 4 and follows_convolution(net, image.tensor))


def _takes_pixels_first(image: Value) -> bool:
    if not _needs_layer(image) or dims.bounds(image.size)[0] == 0:
        return False
    is_large = dims.bounds(dims.product(image.shape[1:]))[1] >= _MANY_TERMS
    gains = is_large and image.net.facts.has_convolutions and dims.bounds(image.shape[1])[0] >= 32
    forms, fastest = {"by pixel": True}, "by pixel" if gains else None
    return bool(image.net.choose_by_speed(CHANNEL_GROUPS, forms, fastest, on_any_gpu=True))


def _by_pixel(image: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    """Normalizes whole samples, from the mean and the variance of each pixel's channels."""
    batch, channels, *spatial = image.shape
    rows = reshape(channels_last(image), [batch, dims.product(spatial), channels])
    means, _, within = moments(rows, [2])
    mean, _, between = moments(means, [1])
    factor = inverse_root(reduce("AVG", within, [1], keep=True) + between + epsilon)
    y = cast((widened(rows) - mean) * (factor * widened(scale)) + widened(bias), image.dtype)
    return channels_first(reshape(y, [batch, *spatial, channels]))


def _is_power_of_two(size: Size) -> bool:
    return isinstance(size, int) and size.bit_count() == 1


def _choose_halves(
    x: Value, scale: Value, bias: Value
) -> Callable[[Value, Value, Value, float], Value] | None:
    is_image = x.rank > 3 and x.dtype == dtypes.FLOAT16 and _needs_layer(x)
    if not (is_image and _is_power_of_two(x.shape[1])) or scale.array is None or bias.array is None:
        return None
    is_large = dims.bounds(dims.product(x.shape[2:]))[1] >= _MANY_PIXELS
    is_even = dims.product(x.shape[2:-1]) % 2 != 1
    # A build for one GPU has a good kernel for single channels too.
    is_portable = not x.net.target.compute_capabilities
    gains = x.rank == 5 and is_large and is_even and is_portable and x.shape[1] % 8 == 0
    return x.net.choose_by_speed(
        CHANNEL_GROUPS, {"halves": _in_halves}, "halves" if gains else None
    )


def _in_halves(x: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    """Makes each channel a group of two, spelled as TensorRT's fast group kernel expects it."""
    net, channels = x.net, x.static(1, "the channels")
    batch, rows, columns = x.shape[0], dims.product(x.shape[2:-1]), x.shape[-1]
    copies = rows % 2 + 1  # An odd number of rows is taken twice.
    repeated = [batch, channels, copies, rows, columns]
    halves = [batch, 2 * channels, copies * rows // 2, columns]
    y = reshape(expand(reshape(x, [batch, channels, 1, rows, columns]), repeated), halves)
    y = net.wrap(y.tensor, y.dtype, y.shape)  # The reshapes must not merge.
    y = reshape(y, [batch, channels, copies * rows * columns])
    ones, zeros = (net.constant(np.full((channels, 1), n), x.dtype) for n in (1, 0))
    y = reshape(_add_layer(with_static_axis(y, 1, channels), [2], ones, zeros, epsilon), halves)
    scale, bias = (
        net.constant(np.repeat(vector.constant("the weights"), 2).reshape(-1, 1, 1), x.dtype)
        for vector in (scale, bias)
    )
    return reshape(narrow(reshape(y * scale + bias, repeated), 2, 0, 1), x.shape)


def group_norm(x: Value, groups: int, scale: Value, bias: Value, epsilon: float) -> Value:
    """Normalizes `groups` runs of channels. `scale` and `bias` have an element a channel."""
    net, channels = x.net, scale.size
    if channels == groups:
        return instance_norm(x, scale, bias, epsilon)
    # To the layer, one group means no grouping; and its first version scales by group.
    fits = groups > 1 and net.target.has(_SECOND_VERSION) and _fits_channel_layer(x, channels)
    grouped = reshape(x, [x.shape[0], groups, channels // groups * dims.product(x.shape[2:])])
    if fits and _has_group_kernel(x, groups) and _takes_layer(grouped):
        return _per_channel_norm(x, scale, bias, epsilon, groups)
    ones, zeros = (net.constant(np.full(groups, n), x.dtype) for n in (1, 0))
    normalized = instance_norm(grouped, ones, zeros, epsilon)
    return scale_channels(reshape(normalized, x.shape), scale, bias)


def _per_channel_norm(x: Value, scale: Value, bias: Value, epsilon: float, groups: int) -> Value:
    axes, channels = range(2, x.rank), scale.size
    scale, bias = (along(cast(vector, x.dtype), 1, x.rank) for vector in (scale, bias))
    if (
        isinstance(channels, int)
        and _fits_channel_layer(x, channels)
        and (groups > 1 or _takes_layer(x))
    ):
        return _add_layer(with_static_axis(x, 1, channels), axes, scale, bias, epsilon, groups)
    return _spelled_out(x, axes, scale, bias, epsilon)


def _takes_layer(x: Value) -> bool:
    """For an instance normalization."""
    net, fault = x.net, faults.INSTANCE_OF_ONE_ELEMENT
    several = dims.less(1, dims.product(x.shape[2:])) if net.target.has(fault) else 1
    layer = Form("layer", True, unfit=fault.warning if several == 0 else None)
    if takes_layer := net.choose(_NORMALIZATION, layer, Form(_SPELLED_OUT, False)):
        net.prefer_or(several, "one element is normalized alone", _NORMALIZATION, _SPELLED_OUT)
    return takes_layer


def rms_norm(x: Value, axis: int, scale: Value, epsilon: float) -> tuple[Value, Value]:
    """The result, in the type of `scale`, and the inverse of the root mean square."""
    wide = widened(x)
    mean_square = reduce("AVG", wide * wide, range(x.axis(axis), x.rank), keep=True)
    factor = inverse_root(mean_square + epsilon)
    return cast(wide * factor, scale.dtype) * scale, factor


def local_response_norm(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    """Divides by `(bias + alpha * mean square of size neighbouring channels) ** beta`."""
    in_range = size in range(1, 16, 2) and 0.01 <= beta <= 1e5 and 1e-5 <= bias <= 1e10
    if in_range and x.rank == 4 and isinstance(x.shape[1], int) and _needs_layer(x):
        x = with_static_axis(x, 1, x.shape[1])
        return x.net.add("lrn", x, size, alpha, beta, bias, dtype=x.dtype, shape=x.shape)
    wide = widened(x)
    total = squares = wide * wide
    for offset in range(-((size - 1) // 2), size // 2 + 1):
        if offset:
            total += shifted(squares, 1, -offset, 0)
    return cast(wide * binary("POW", total * (alpha / size) + bias, -beta), x.dtype)


def _fits_channel_layer(x: Value, channels: Size) -> bool:
    return x.rank > 2 and isinstance(channels, int) and _needs_layer(x)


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
    kind = "normalization_v2" if net.target.has(_SECOND_VERSION) else "normalization"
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
