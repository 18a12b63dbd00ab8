"""RoiAlign and MaxRoiPool."""

import itertools
import operator
from functools import reduce

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.indexing.gather import from_start
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes

from .._checks import check_choice
from ._bins import Bins, no_adaptive_maximum, region_columns
from ._interpolation import ceil, clamped_index, floor, number
from ._sampling import weighted_pixels

#: MaxRoiPool keeps a copy of the input for each doubling of a side, so dynamic ones need a limit.
MAX_DYNAMIC_SIDE = 256


@converter("RoiAlign", since=10)
def roi_align(
    net: Network,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    transform = coordinate_transformation_mode
    check_choice("mode", mode, ("avg", "max"))
    check_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    shift = 0.5 if transform == "half_pixel" else 0.0
    left, top, right, bottom = (c * spatial_scale - shift for c in region_columns(x, rois, 4))
    images = layers.cast(from_start(batch_indices, [x.shape[0]]), dtypes.INT32)
    images = layers.reshape(images, top.shape)

    def divide(start: Value, end: Value, count: int, length: Size) -> Bins:
        extent = end - start if shift else layers.maximum(end - start, 1)
        return Bins.dividing(start, extent, count, number(x, length))

    rows = divide(top, bottom, output_height, x.shape[2])
    columns = divide(left, right, output_width, x.shape[3])
    if sampling_ratio > 0:
        return _sample_bins(x, images, rows, columns, sampling_ratio, mode)
    if mode == "max":
        raise no_adaptive_maximum()
    return _weigh_bins(x, images, rows, columns)


def _sample_bins(
    x: Value, images: Value, rows: Bins, columns: Bins, samples: int, mode: str
) -> Value:
    images = layers.unsqueeze(images, [3, 4])
    corners = weighted_pixels(
        x, images, [rows.taps(samples, [3, 4]), columns.taps(samples, [1, 2])]
    )
    # ONNX's max mode takes the largest weighted corner, not the largest interpolated sample.
    combined = reduce(operator.add if mode == "avg" else layers.maximum, corners)
    pooled = layers.reduce(mode.upper(), combined, [2, 4])
    return layers.transpose(layers.cast(pooled, x.dtype), [0, 3, 1, 2])


def _weigh_bins(x: Value, images: Value, rows: Bins, columns: Bins) -> Value:
    """Averages as many samples as each bin is long, as one matrix product for each axis."""
    (batch, channels, height, width), regions = x.shape, images.shape[0]
    down, across = (
        layers.cast(bins.shares(layers.arange(x.net, length, dtypes.FLOAT32)), x.dtype)
        for bins, length in ((rows, height), (columns, width))
    )
    chosen = layers.equal(images, layers.arange(x.net, batch, dtypes.INT32))
    down = layers.select(layers.unsqueeze(chosen, [3]), layers.unsqueeze(down, [2]), 0)
    lines = layers.reshape(layers.transpose(x, [0, 2, 1, 3]), (batch * height, channels * width))
    y = layers.matmul(layers.reshape(down, (regions * rows.count, batch * height)), lines)
    y = layers.reshape(y, (regions, rows.count * channels, width))
    y = layers.matmul(y, layers.transpose(across, [0, 2, 1]))
    y = layers.reshape(y, (regions, rows.count, channels, columns.count))
    return layers.transpose(y, [0, 2, 1, 3])


@converter("MaxRoiPool")
def max_roi_pool(
    net: Network, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float
) -> Value:
    """Four rectangles whose sides are powers of two cover a bin; their maxima are tabulated."""
    if len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise Invalid(f"pooled_shape {pooled_shape} must have two positive entries")
    images, *corners = region_columns(x, rois, 5)
    left, top, right, bottom = (_round_away(corner * spatial_scale) for corner in corners)
    table = layers.transpose(x, [0, 2, 3, 1])
    places, filled = [], []
    for axis, (start, end) in enumerate([(top, bottom), (left, right)], 1):
        count, length = pooled_shape[axis - 1], x.shape[axis + 1]
        table, levels = _with_doubled_runs(table, axis, length)
        bins = Bins(start, layers.maximum(end - start + 1, 1) / count, count, number(x, length))
        *runs, nonempty = _covering_runs(bins, levels, [0, 1, 2] if axis == 1 else [0, 2, 1])
        places.append(runs)
        filled.append(nonempty)
    _, height, width, channels = table.shape
    table = layers.reshape(table, (dims.product(table.shape[:3]), channels))
    images = clamped_index(images, x.shape[0])
    maxima = (
        layers.gather(table, (images * height + row) * width + column, 0, in_range=True)
        for row, column in itertools.product(*places)
    )
    nonempty = layers.unsqueeze(filled[0] & filled[1], [3])
    y = layers.select(nonempty, reduce(layers.maximum, maxima), 0)
    return layers.transpose(y, [0, 3, 1, 2])


def _round_away(x: Value) -> Value:
    return layers.select(x < 0, ceil(x - 0.5), floor(x + 0.5))


def _with_doubled_runs(x: Value, axis: int, length: Size) -> tuple[Value, int]:
    """Appends to an axis the maxima of the runs of 2, 4, ... from each element; gives how many."""
    if not isinstance(length, int):
        reason = f"a dynamic side of the input of MaxRoiPool can be at most {MAX_DYNAMIC_SIDE}"
        x.net.require(dims.at_most(length, MAX_DYNAMIC_SIDE), reason)
    longest = length if isinstance(length, int) else MAX_DYNAMIC_SIDE
    runs = [x]
    while 2 ** len(runs) < longest:
        start = [2 ** (len(runs) - 1) if i == axis else 0 for i in range(x.rank)]
        later = layers.strided_slice(runs[-1], start, x.shape, mode="CLAMP")
        runs.append(layers.maximum(runs[-1], later))
    return layers.concat(runs, axis), len(runs)


def _covering_runs(bins: Bins, levels: int, order: list[int]) -> list[Value]:
    """For each bin, the places of two runs that cover it, and whether it holds any pixel."""
    steps, limit = np.arange(bins.count)[:, None], bins.length
    first = layers.clip(floor(bins.step * steps) + bins.start, 0, limit)
    end = layers.clip(ceil(bins.step * (steps + 1)) + bins.start, 0, limit)
    run, level = number(first, 1), number(first, 0)
    for index in range(1, levels):
        longer = end - first > 2**index
        run, level = layers.select(longer, 2**index, run), layers.select(longer, index, level)
    places = (clamped_index(p + level * limit, limit * levels) for p in (first, end - run))
    return [layers.transpose(value, order) for value in (*places, first < end)]
