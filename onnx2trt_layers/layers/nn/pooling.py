"""The pooling layer, and pooling one axis at a time for the windows that it cannot take."""

import math
import operator
from dataclasses import replace

import numpy as np

from onnx2trt_layers.layers.elementwise.activations import Rectified
from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.indexing.fill import arange, full
from onnx2trt_layers.layers.indexing.gather import gather
from onnx2trt_layers.layers.math.reduce import extremes, reduce
from onnx2trt_layers.layers.movement.padding import Bordered, pad_axis
from onnx2trt_layers.layers.movement.shuffle import (
    along,
    reshape,
    squeeze,
    static_shape,
    unsqueeze,
    with_rank,
)
from onnx2trt_layers.layers.nn.windows import Window, is_overpadded_line, padding_attributes
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes

MAX_WINDOW_VOLUME = 100_000


def max_pool(x: Value, window: Window) -> Value:
    """Pools `x` [N, C, *spatial]. Padding never wins."""
    border = x.origin
    if isinstance(border, Bordered) and _never_wins(border) and (wide := _over(border, window)):
        x, window = border.source, wide
    if not _fits_layer(x, window):
        return _reduce_windows("MAX", x, window, _lowest(x))
    if dtypes.is_float(x.dtype):
        return _add_layer("MAX", x, window)
    if x.dtype.itemsize > 2:  # The layer takes only floats, which would lose bits.
        return _reduce_windows("MAX", x, window, _lowest(x))
    return reinterpret(_add_layer("MAX", cast(x, dtypes.FLOAT32), window), x.dtype)


def max_pool_with_positions(x: Value, window: Window) -> tuple[Value, Value]:
    """Also gives where each maximum first occurs, as a row-major index of the spatial axes."""
    net, spatial = x.net, x.shape[2:]
    nowhere = net.constant(dims.LARGEST_AXIS, dtypes.INT32)
    positions = reshape(arange(net, dims.product(spatial), dtypes.INT32), (1, 1, *spatial))
    for index in reversed(range(window.rank)):
        values = window_taps(x, window, index, _lowest(x))
        best = reduce("MAX", values, [index + 3], keep=True)
        candidates = select(values < best, nowhere, window_taps(positions, window, index, nowhere))
        x, positions = squeeze(best, [index + 3]), reduce("MIN", candidates, [index + 3])
    return x, positions


def average_pool(x: Value, window: Window, counted: Window | None = None) -> Value:
    """The divisor includes as much of the padding as `counted` has, by default none."""
    border, counts_all = x.origin, counted == window or not any(window.pre + window.post)
    if (
        isinstance(border, Bordered)
        and border.fill is None
        and counts_all
        and (wide := _over(border, window))
    ):
        x, window, counted = border.source, wide, wide
    if _fits_layer(x, window):
        if counted is None or (counted.same is None and not any(counted.pre + counted.post)):
            return _add_layer("AVERAGE", x, window, average_count_excludes_padding=True)
        if counted == window:
            return _add_layer("AVERAGE", x, window, average_count_excludes_padding=False)
        share = _tap_counts(x, window, None) / _tap_counts(x, window, counted)
        return average_pool(x, window) * cast(share, x.dtype)
    total = sum_pool(cast(x, dtypes.FLOAT32), window)
    return cast(total / _tap_counts(x, window, counted), x.dtype)


def sum_pool(x: Value, window: Window) -> Value:
    if _fits_layer(x, window):
        return average_pool(x, window) * cast(_tap_counts(x, window, None), x.dtype)
    return _reduce_windows("SUM", x, window, None)


def tap_positions(net: Network, window: Window, index: int, count: Size) -> Value:
    """[count, taps]: what each window reads on a spatial axis, counted from the padding's start."""
    starts = arange(net, count, dtypes.INT32) * window.strides[index]
    return along(starts, 0, 2) + np.arange(window.kernel[index]) * window.dilations[index]


def _over(border: Bordered, window: Window) -> Window | None:
    """The window that adds the border itself, which saves a pass over memory."""
    pre, post = (
        tuple(map(operator.add, own, added))
        for own, added in ((window.pre, border.pre), (window.post, border.post))
    )
    wide = replace(window, pre=pre, post=post)
    has_data = all(dims.bounds(size)[0] > 0 for size in border.source.shape[2:])
    return wide if window.same is None and has_data and _fits_layer(border.source, wide) else None


def _never_wins(border: Bordered) -> bool:
    if border.fill is None:
        return isinstance(border.source.origin, Rectified)
    return border.fill.is_all(-np.inf)


def _fits_layer(x: Value, window: Window) -> bool:
    pads = zip(window.kernel, window.pre, window.post, strict=True)
    return (
        window.rank <= 3
        and not is_overpadded_line(x, window)
        and window.extents == window.kernel
        and math.prod(window.kernel) < MAX_WINDOW_VOLUME
        and all(max(before, after) < taps for taps, before, after in pads)
    )


def _add_layer(kind: str, x: Value, window: Window, **attributes: bool) -> Value:
    net = x.net
    if window.rank == 1:
        net.facts.has_1d_windows = True
        flat = _add_layer(kind, unsqueeze(x, [3]), window.with_trailing_axis(), **attributes)
        return squeeze(flat, [3])
    pre, post = (static_shape(amounts) for amounts in window.padding(x.shape[2:]))
    if pre is not None and post is not None:
        window = replace(window, pre=pre, post=post, same=None)
    return net.add(
        "pooling_nd",
        x,
        getattr(net.trt.PoolingType, kind),
        window.kernel,
        dtype=x.dtype,
        shape=(*x.shape[:2], *window.output_sizes(net, x.shape[2:])),
        stride_nd=window.strides,
        **padding_attributes(net, window),
        **attributes,
    )


def _lowest(x: Value) -> Value:
    return x.net.constant(extremes(x.dtype)[0], x.dtype)


def window_taps(x: Value, window: Window, index: int, fill: Value | None) -> Value:
    """Splits spatial axis `index` into two: the windows, and the elements of each."""
    axis, line = index + 2, window.on_axis(index)
    (before,), (after,) = line.padding([x.shape[axis]])
    (count,) = line.output_sizes(x.net, [x.shape[axis]])
    positions = tap_positions(x.net, window, index, count)
    return gather(pad_axis(x, axis, before, after, fill), positions, axis, in_range=True)


def _reduce_windows(op: str, x: Value, window: Window, fill: Value | None) -> Value:
    for index in range(window.rank):
        x = reduce(op, window_taps(x, window, index, fill), [index + 3])
    return x


def _tap_counts(x: Value, window: Window, counted: Window | None) -> Value:
    """How many taps of each window lie in the input, or in the padding of `counted`."""
    net, spatial = x.net, x.shape[2:]
    pre, _ = window.padding(spatial)
    extra = ([0] * window.rank,) * 2 if counted is None else counted.padding(spatial)
    counts = full(net, (), 1, dtypes.FLOAT32)
    for index, count in enumerate(window.output_sizes(net, spatial)):
        positions = tap_positions(net, window, index, count) - pre[index]
        inside = (positions > -extra[0][index] - 1) & (positions < spatial[index] + extra[1][index])
        counts *= along(reduce("SUM", cast(inside, dtypes.FLOAT32), [1]), index + 2, x.rank)
    return with_rank(counts, x.rank)
