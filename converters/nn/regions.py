"""RoiAlign and MaxRoiPool."""

import itertools
import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.indexing.gather import from_start
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes

from .._checks import check_choice
from ._interpolation import ceil, clamped_index, floor, linear_filter, number
from ._sampling import Tap, weighted_pixels

#: Adaptive samples are over half a pixel apart: five can touch a pixel, and one is for rounding.
_SAMPLES_NEAR_A_PIXEL = 6
#: MaxRoiPool keeps a copy of the input for each doubling of a side, so dynamic ones need a limit.
MAX_DYNAMIC_SIDE = 256


@dataclass(frozen=True)
class _Bins:
    """How regions divide one axis of the image. The values are [regions, 1, 1]."""

    start: Value
    step: Value
    count: int
    length: Size

    @property
    def starts(self) -> Value:
        """[regions, bins, 1]."""
        return self.start + self.step * np.arange(self.count)[:, None]

    def covers(self, positions: Value) -> Value:
        """Samples up to a pixel outside the image read its edge, and others are zero."""
        return ~((positions < -1) | (positions > number(positions, self.length)))

    def clamped(self, positions: Value) -> Value:
        return layers.clip(positions, 0, number(positions, self.length - 1))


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
    left, top, right, bottom = (c * spatial_scale - shift for c in _columns(x, rois, 4))
    images = layers.cast(from_start(batch_indices, [x.shape[0]]), dtypes.INT32)
    images = layers.reshape(images, top.shape)

    def divide(start: Value, end: Value, count: int, length: Size) -> _Bins:
        if count < 1:
            raise Invalid(f"the output's height and width must be positive, not {count}")
        extent = end - start if shift else layers.maximum(end - start, 1)
        return _Bins(start, extent / count, count, length)

    rows = divide(top, bottom, output_height, x.shape[2])
    columns = divide(left, right, output_width, x.shape[3])
    if sampling_ratio > 0:
        return _sample_bins(x, images, rows, columns, sampling_ratio, mode)
    if mode == "max":
        raise Unsupported(
            "in max mode the number of samples cannot follow each region's size",
            hint="Export with a positive sampling_ratio",
        )
    return _weigh_bins(x, images, rows, columns)


def _columns(x: Value, rois: Value, count: int) -> list[Value]:
    """Each column of `rois` as float32 [regions, 1, 1]."""
    if x.rank != 4:
        raise Invalid(f"the input must have rank 4, not {x.rank}")
    reason = f"rois must have the shape [regions, {count}], not {list(rois.shape)}"
    x.net.require(dims.equal(rois.shape[-1], count) if rois.rank == 2 else 0, reason)
    for length in x.shape[2:]:
        x.net.require_at_least(length, 1, "an empty image has no regions")
    table = layers.unsqueeze(layers.cast(rois, dtypes.FLOAT32), [1])
    return [layers.narrow(table, 2, column, 1) for column in range(count)]


def _sample_bins(
    x: Value, images: Value, rows: _Bins, columns: _Bins, samples: int, mode: str
) -> Value:
    def taps(bins: _Bins, spare_axes: list[int]) -> list[Tap]:
        positions = bins.starts + bins.step * (np.arange(samples) + 0.5) / samples
        positions = layers.unsqueeze(positions, spare_axes)
        inside = bins.clamped(positions)
        return [
            Tap(
                clamped_index(place, bins.length),
                layers.select(bins.covers(positions), linear_filter(place - inside), 0),
            )
            for place in (floor(inside), floor(inside) + 1)
        ]

    images = layers.unsqueeze(images, [3, 4])
    corners = weighted_pixels(x, images, [taps(rows, [3, 4]), taps(columns, [1, 2])])
    # ONNX's max mode takes the largest weighted corner, not the largest interpolated sample.
    combined = reduce(operator.add if mode == "avg" else layers.maximum, corners)
    pooled = layers.reduce(mode.upper(), combined, [2, 4])
    return layers.transpose(layers.cast(pooled, x.dtype), [0, 3, 1, 2])


def _weigh_bins(x: Value, images: Value, rows: _Bins, columns: _Bins) -> Value:
    """Averages as many samples as each bin is long, as one matrix product for each axis."""
    (batch, channels, height, width), regions = x.shape, images.shape[0]
    down, across = (layers.cast(_pixel_weights(bins), x.dtype) for bins in (rows, columns))
    chosen = layers.equal(images, layers.arange(x.net, batch, dtypes.INT32))
    down = layers.select(layers.unsqueeze(chosen, [3]), layers.unsqueeze(down, [2]), 0)
    lines = layers.reshape(layers.transpose(x, [0, 2, 1, 3]), (batch * height, channels * width))
    y = layers.matmul(layers.reshape(down, (regions * rows.count, batch * height)), lines)
    y = layers.reshape(y, (regions, rows.count * channels, width))
    y = layers.matmul(y, layers.transpose(across, [0, 2, 1]))
    y = layers.reshape(y, (regions, rows.count, channels, columns.count))
    return layers.transpose(y, [0, 2, 1, 3])


def _pixel_weights(bins: _Bins) -> Value:
    """[regions, bins, length]: each pixel's share in the average of each bin."""
    pixels = layers.arange(bins.start.net, bins.length, dtypes.FLOAT32)
    samples = ceil(bins.step)
    divisor, starts = layers.maximum(samples, 1), bins.starts
    spacing = layers.maximum(bins.step / divisor, 0.5)
    first = layers.maximum(floor((pixels - 1 - starts) / spacing - 0.5), 0)
    index = first + np.arange(_SAMPLES_NEAR_A_PIXEL).reshape(-1, 1, 1, 1)
    positions = starts + (index + 0.5) * bins.step / divisor
    weights = linear_filter(bins.clamped(positions) - pixels)
    weights = layers.select((index < samples) & bins.covers(positions), weights, 0)
    return layers.reduce("SUM", weights, [0]) / divisor


@converter("MaxRoiPool")
def max_roi_pool(
    net: Network, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float
) -> Value:
    """Four rectangles whose sides are powers of two cover a bin; their maxima are tabulated."""
    if len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise Invalid(f"pooled_shape {pooled_shape} must have two positive entries")
    images, *corners = _columns(x, rois, 5)
    left, top, right, bottom = (_round_away(corner * spatial_scale) for corner in corners)
    table = layers.transpose(x, [0, 2, 3, 1])
    places, filled = [], []
    for axis, (start, end) in enumerate([(top, bottom), (left, right)], 1):
        count, length = pooled_shape[axis - 1], x.shape[axis + 1]
        table, levels = _with_doubled_runs(table, axis, length)
        bins = _Bins(start, layers.maximum(end - start + 1, 1) / count, count, length)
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


def _covering_runs(bins: _Bins, levels: int, order: list[int]) -> list[Value]:
    """For each bin, the places of two runs that cover it, and whether it holds any pixel."""
    steps, limit = np.arange(bins.count)[:, None], number(bins.start, bins.length)
    first = layers.clip(floor(bins.step * steps) + bins.start, 0, limit)
    end = layers.clip(ceil(bins.step * (steps + 1)) + bins.start, 0, limit)
    run, level = number(first, 1), number(first, 0)
    for index in range(1, levels):
        longer = end - first > 2**index
        run, level = layers.select(longer, 2**index, run), layers.select(longer, index, level)
    places = (clamped_index(p + level * limit, levels * bins.length) for p in (first, end - run))
    return [layers.transpose(value, order) for value in (*places, first < end)]
