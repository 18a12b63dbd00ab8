"""The convolution layer, and what it shares with the deconvolution layer."""

import operator
from collections.abc import Sequence
from dataclasses import replace

from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.movement.broadcasting import same_type
from onnx2trt_layers.layers.movement.padding import pad, pad_axis
from onnx2trt_layers.layers.movement.shuffle import (
    along,
    rearranged,
    reshape,
    squeeze,
    static_shape,
    unsqueeze,
    with_static_axis,
)
from onnx2trt_layers.layers.movement.slice import narrow, strided_slice
from onnx2trt_layers.layers.nn.pooling import window_taps
from onnx2trt_layers.layers.nn.windows import Window, is_overpadded_line, padding_attributes
from onnx2trt_layers.network import Size, Value, dims, dtypes
from onnx2trt_layers.target import faults

#: With this many, TensorRT no longer takes its own kernel for 1-D convolutions.
_FEW_CHANNELS = 16
#: Up to these, `faults.WIDE_STRIDE` does not show.
_COLOURS, _WIDEST_STRIDE = 3, 8
#: `faults.NARROW_GROUPS` was not seen in groups of more channels, or of fewer maps.
_NARROW_GROUP, _LEAST_MAPS = 8, 5
_ALIGNED_CHANNELS = 8
_PIXELS, _ONE = "pixels of a convolution", "one"


def convolution_layer(
    x: Value, kernel: Value, bias: Value | None, window: Window, groups: int = 1
) -> Value:
    """Convolves `x` [N, C, *spatial] with `kernel` [M, C / groups, *window.kernel]."""
    maps = kernel.static(0, "the number of output channels")
    channels = kernel.static(1, "the number of input channels") * groups
    if channels > _COLOURS and x.net.target.has(faults.WIDE_STRIDE):
        for axis in (axis for axis, step in enumerate(window.strides) if step > _WIDEST_STRIDE):
            x, kernel, window = _taps_as_channels(x, kernel, window, axis)
        channels = kernel.static(1, "the number of input channels") * groups
    if is_overpadded_line(x, window):
        x = pad(x, [0, 0, *window.pre], [0, 0, *window.post])
        window = replace(window, pre=(0,), post=(0,))
    if window.rank == 1:
        x.net.facts.has_1d_windows = True
        x, kernel = unsqueeze(x, [3]), unsqueeze(kernel, [3])
        return squeeze(convolution_layer(x, kernel, bias, window.with_trailing_axis(), groups), [3])
    if static_shape(x.shape) is None and x.net.target.has(faults.CONVOLUTION_OF_ONE_PIXEL):
        x, window = _in_only_window(with_static_axis(x, 1, channels), window)
        x, kernel, window = _without_idle_taps(x, kernel, window)
        channels = kernel.static(1, "the number of input channels") * groups
        if _is_row(x, window):
            x, kernel = squeeze(x, [2]), squeeze(kernel, [2])
            return unsqueeze(convolution_layer(x, kernel, bias, window.on_axis(1), groups), [2])
    if _has_narrow_groups(x, kernel, window, groups) and x.net.target.has(faults.NARROW_GROUPS):
        x, kernel = _with_wider_groups(x, kernel, groups)
        channels = kernel.static(1, "the number of input channels") * groups
    if extra := _channels_apart(x, kernel, window, groups):
        x, kernel = pad_axis(x, 1, 0, extra), pad_axis(kernel, 0, 0, extra * maps // groups)
        bias = None if bias is None else pad_axis(bias, 0, 0, extra * maps // groups)
        return narrow(convolution_layer(x, kernel, bias, window, groups + extra), 1, 0, maps)
    pre, post = (static_shape(amounts) for amounts in window.padding(x.shape[2:]))
    if pre is not None and post is not None:
        window = replace(window, pre=pre, post=post, same=None)
    shape = (x.shape[0], maps, *window.output_sizes(x.net, x.shape[2:]))
    if channels < _FEW_CHANNELS and (even := _wider_padding(x, window, shape)):
        wider = replace(window, pre=even, post=even, same=None)
        start = map(operator.sub, even, window.padding(x.shape[2:])[0])
        return strided_slice(
            convolution_layer(x, kernel, bias, wider, groups), [0, 0, *start], shape
        )
    x = with_static_axis(x, 1, channels)
    x.net.facts.has_convolutions = True
    return add_filter_layer("convolution_nd", x, kernel, bias, window, groups, shape)


def _taps_as_channels(
    x: Value, kernel: Value, window: Window, axis: int
) -> tuple[Value, Value, Window]:
    """Leaves one tap and no stride on a spatial axis."""
    moved = []
    for taps in (window_taps(x, window, axis, None), unsqueeze(kernel, [2 + axis])):
        order = [0, 1, 3 + axis, *(i for i in range(2, taps.rank) if i != 3 + axis)]
        first, channels, count, *rest = (taps.shape[i] for i in order)
        moved.append(rearranged(taps, taps.shape, order, [first, channels * count, *rest]))
    return moved[0], moved[1], window.with_axis(axis, Window((1,), (1,), (1,), (0,), (0,)))


def _in_only_window(x: Value, window: Window) -> tuple[Value, Window]:
    """Makes the sides static, if the largest ones in the ranges give just one pixel."""
    net, sides = x.net, x.shape[2:]
    if static_shape(sides) is not None or max(window.kernel) == 1:
        return x, window
    pixels = dims.product(window.output_sizes(net, sides))
    if net.attempt.forced_form(_PIXELS, net.label) != _ONE:
        others, _ = net.facts.forms_at_most.get(place := (_PIXELS, net.label), (1, _ONE))
        net.facts.forms_at_most[place] = others * dims.equal(pixels, 1), _ONE
        return x, window
    net.require(dims.equal(pixels, 1), "the convolution was converted for one pixel")
    start, zeros = [-n for n in window.padding(sides)[0]], (0,) * window.rank
    x = strided_slice(x, [0, 0, *start], [*x.shape[:2], *window.extents], mode="FILL")
    return x, replace(window, pre=zeros, post=zeros, same=None)


def _without_idle_taps(x: Value, kernel: Value, window: Window) -> tuple[Value, Value, Window]:
    """On each fixed side that gives one pixel, keeps only the taps and pixels that meet.

    If all sides do, those pixels become the channels of one.
    """
    sides, trimmed = x.shape[2:], 0
    places = zip(sides, window.padding(sides)[0], window.output_sizes(x.net, sides), strict=True)
    for axis, (size, before, pixels) in enumerate(places):
        if not (isinstance(size, int) and isinstance(before, int) and pixels == 1):
            continue
        step, stride = window.dilations[axis], window.strides[axis] if window.same else 1
        if taps := [n for n in range(window.kernel[axis]) if 0 <= n * step - before < size]:
            x = narrow(x, 2 + axis, taps[0] * step - before, len(taps), step)
            kernel = narrow(kernel, 2 + axis, taps[0], len(taps))
            window = window.with_axis(axis, Window((len(taps),), (stride,), (1,), (0,), (0,)))
            trimmed += 1
    if trimmed < window.rank:
        return x, kernel, window
    ones, zeros = (1,) * window.rank, (0,) * window.rank
    x, kernel = (reshape(v, [v.shape[0], dims.product(v.shape[1:]), *ones]) for v in (x, kernel))
    return x, kernel, Window(ones, ones, ones, zeros, zeros)


def _channels_apart(x: Value, kernel: Value, window: Window, groups: int) -> int:
    """Gives the zero channels to add, so that no other depthwise kernel size has as many."""
    is_depthwise = groups > 1 and kernel.shape[1] == 1 and not _is_line(x)
    is_risky = is_depthwise and x.dtype not in dtypes.HALVES and static_shape(x.shape) is None
    if not (is_risky and x.net.target.has(faults.MIXED_DEPTHWISE_KERNELS)):
        return 0
    kernels, channels = x.net.facts.depthwise_kernels, groups
    while kernels.setdefault(channels, window.kernel) != window.kernel:
        channels += _ALIGNED_CHANNELS
    return channels - groups


def _has_narrow_groups(x: Value, kernel: Value, window: Window, groups: int) -> bool:
    maps, channels = (kernel.static(axis, "the number of channels") for axis in (0, 1))
    is_image = window.rank == 2 and x.shape[3] != 1 and max(window.kernel) > 1
    is_narrow = groups > 1 and 1 < channels <= _NARROW_GROUP and maps // groups >= _LEAST_MAPS
    return is_image and is_narrow and static_shape(x.shape) is None


def _with_wider_groups(x: Value, kernel: Value, groups: int) -> tuple[Value, Value]:
    """Zeros meet only zeros, so no NaN spreads, as it would in merged groups."""
    batch, channels, sides = x.shape[0], kernel.shape[1], x.shape[2:]
    wider = 2 * _NARROW_GROUP
    x = pad(reshape(x, [batch, groups, channels, *sides]), [0] * 5, [0, 0, wider - channels, 0, 0])
    kernel = pad(kernel, [0] * 4, [0, wider - channels, 0, 0])
    return reshape(x, [batch, groups * wider, *sides]), kernel


def _wider_padding(x: Value, window: Window, shape: Sequence[Size]) -> tuple[int, ...] | None:
    """For both sides, if TensorRT's kernel for lines that keep their length would go wrong."""
    net, is_line = x.net, sum(size != 1 for size in x.shape[2:]) == 1
    if not (is_line and tuple(shape[2:]) == x.shape[2:] and set(window.strides) == {1}):
        return None
    is_dynamic = static_shape(x.shape[2:]) is None and max(window.extents) > 1
    if is_dynamic and net.target.has(faults.DYNAMIC_SAME_PADDING):
        return tuple(extent - 1 for extent in window.extents)
    is_uneven = window.pre != window.post and net.may_be_static(x.shape)
    if is_uneven and net.target.has(faults.UNEVEN_SAME_PADDING):
        return tuple(map(max, window.pre, window.post))
    return None


def _is_line(x: Value) -> bool:
    """Whether all of its sides but one, at most, are fixed at one pixel."""
    return sum(size != 1 for size in x.shape[2:]) <= 1


def _is_row(x: Value, window: Window) -> bool:
    is_flat = window.rank == 2 and x.shape[2] == window.kernel[0] == 1
    is_wide = not x.shape[3] == window.kernel[1] == 1
    return is_flat and is_wide and window.pre[0] == window.post[0] == 0


def check_operands(
    x: Value, kernel: Value, bias: Value | None, groups: int, channels: int, maps: int
) -> None:
    same_type(x, kernel, *([] if bias is None else [bias]))
    if x.rank != kernel.rank or x.rank < 3:
        raise Invalid(f"the input has rank {x.rank} and the weights have rank {kernel.rank}")
    if x.rank > 5:
        raise Unsupported(f"TensorRT convolves up to 3 spatial axes, not {x.rank - 2}")
    if groups < 1 or maps % groups or channels % groups:
        raise Invalid(f"group {groups} does not divide the weights {list(kernel.shape)}")
    reason = f"the input has {x.shape[1]} channels, but the weights expect {channels}"
    x.net.require(dims.equal(x.shape[1], channels), reason)
    if bias is not None:
        check_bias(bias, maps)


def check_bias(bias: Value, maps: Size) -> None:
    reason = f"the bias has shape {list(bias.shape)}, but there are {maps} output channels"
    bias.net.require(dims.equal(bias.size, maps), reason)


def add_filter_layer(
    kind: str,
    x: Value,
    kernel: Value,
    bias: Value | None,
    window: Window,
    groups: int,
    shape: Sequence[Size],
) -> Value:
    """Adds a convolution or deconvolution whose output has `shape`."""
    net, carrier = x.net, dtypes.carrier(x.dtype)
    stored = {
        name: dtypes.convert(operand.array, carrier)
        for name, operand in (("kernel", kernel), ("bias", bias))
        if operand is not None and operand.array is not None
    }
    weights = (
        net.weights.hold(stored[name]) if name in stored else net.trt.Weights(x.tensor.dtype)
        for name in ("kernel", "bias")
    )
    layer = net.layer(
        kind,
        x,
        shape[1],
        window.kernel,
        *weights,
        inputs=None if "kernel" in stored else {1: kernel},
        stride_nd=window.strides,
        dilation_nd=window.dilations,
        num_groups=groups,
        **padding_attributes(net, window),
    )
    for name, array in stored.items():
        net.weights.record(layer, name, array)
    result = net.wrap(net.output_of(layer), x.dtype, shape)
    if not _is_line(x):
        net.facts.convolved_images.append(result.tensor.name)
    return result if bias is None or "bias" in stored else result + along(bias, 1, x.rank)
