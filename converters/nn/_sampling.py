"""Reads images at positions that are computed at run time."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from onnx2trt_layers import layers
from onnx2trt_layers.layers.movement.shuffle import channels_first, channels_last
from onnx2trt_layers.layers.networks import trial_build
from onnx2trt_layers.layers.nn import resize as resizing
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes

from ._interpolation import clamped_index, cubic_filter, floor, is_inside, linear_filter, number

_CUBIC_COEFF = -0.75


class Tap(NamedTuple):
    """An int32 index on one axis, and the weight of the element there."""

    place: Value
    weight: Value


def weighted_pixels(x: Value, images: Value, taps: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """For each way to pick a tap on each spatial axis, those pixels times their weight.

    `images` indexes the batch of `x` [N, C, *spatial]. It broadcasts with the taps, and the results
    have that shape followed by C.
    """
    spatial = x.shape[2:]
    pixels = layers.reshape(channels_last(x), (x.shape[0] * dims.product(spatial), x.shape[1]))
    steps = [dims.product(spatial[axis + 1 :]) for axis in range(len(spatial))]
    return weighted_rows(pixels, images * dims.product(spatial), steps, taps)


def weighted_rows(
    pixels: Value, first: Value, steps: Sequence[Size | Value], taps: Sequence[Sequence[Tap]]
) -> Iterator[Value]:
    """As `weighted_pixels`, for an image that starts at the row `first` of a table of pixels."""
    for corner in itertools.product(*taps):
        row = first
        for tap, step in zip(corner, steps, strict=True):
            row = row + (tap.place if step == 1 else tap.place * step)
        weight = reduce(operator.mul, (tap.weight for tap in corner))
        found = layers.cast(layers.gather(pixels, row, 0, in_range=True), weight.dtype)
        yield found * layers.unsqueeze(weight, [-1])


def sample_grid(x: Value, grid: Value, mode: str, edges: str, align_corners: bool) -> Value:
    """As `resizing.grid_sample`, for any rank and mode."""
    net = x.net
    for length in x.shape[2:]:
        net.require_at_least(length, 1, "an empty axis cannot be sampled")
    if _fits_layer(x, mode, edges):
        return resizing.grid_sample(x, grid, mode, edges, align_corners=align_corners)
    taps = []
    for index, length in enumerate(x.shape[2:]):
        normalized = layers.gather(grid, net.constant(x.rank - 3 - index), -1)
        normalized = layers.cast(normalized, dtypes.FLOAT32)
        taps.append(_grid_taps(normalized, length, mode, edges, align_corners))
    images = layers.along(layers.arange(net, x.shape[0], dtypes.INT32), 0, x.rank - 1)
    y = reduce(operator.add, weighted_pixels(x, images, taps))
    return channels_first(layers.cast(y, x.dtype))


def _fits_layer(x: Value, mode: str, edges: str) -> bool:
    if mode == "CUBIC":  # TensorRT does not say how the outer taps treat the other kinds of edge.
        return x.rank == 4 and edges == "FILL"
    return x.rank == 4 or (x.rank == 5 and x.net.target.has(_samples_volumes))


@trial_build
def _samples_volumes(net: Network) -> Value:
    x = net.add_input("x", dtypes.FLOAT32, (1, 2, 3, 3, 3))
    return resizing.grid_sample(x, x, "LINEAR", "FILL", align_corners=False)


def _grid_taps(
    normalized: Value, length: Size, mode: str, edges: str, align_corners: bool
) -> list[Tap]:
    low = 0.0 if align_corners else -0.5
    span = number(normalized, length - 1 if align_corners else length)
    positions = (normalized + 1) * 0.5 * span + low

    def folded(places: Value) -> Value:
        if edges == "REFLECT":
            period = layers.maximum(span * 2, 1)
            phase = places - low - floor((places - low) / period) * period
            places = span - layers.unary("ABS", phase - span) + low
        return places

    if edges != "FILL" and mode != "CUBIC":
        positions = layers.clip(folded(positions), 0, number(span, length - 1))
    if mode == "NEAREST":
        places, weights = [layers.unary("ROUND", positions)], [number(span, 1)]
    elif mode == "LINEAR":
        places = [floor(positions) + offset for offset in (0, 1)]
        weights = [linear_filter(place - positions) for place in places]
    else:
        places = [floor(positions) + offset for offset in (-1, 0, 1, 2)]
        weights = [cubic_filter(place - positions, _CUBIC_COEFF) for place in places]
    return [
        Tap(
            clamped_index(folded(place), length),
            layers.select(is_inside(place, length), weight, 0) if edges == "FILL" else weight,
        )
        for place, weight in zip(places, weights, strict=True)
    ]
