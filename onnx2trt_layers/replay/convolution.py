"""The convolution and deconvolution layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import Layer, ReplayError, kernel

#: A larger patch matrix leaves the cache, and gets fresh pages from the system each time.
_MAX_PATCH_ELEMENTS = 2**22


def layer_padding(layer: Layer, same_totals: Sequence[int]) -> list[tuple[int, int]]:
    """The amounts before and after each spatial axis; `same_totals` are for the SAME modes."""
    mode = layer.padding_mode.name
    if not mode.startswith("SAME"):
        return list(zip(layer.pre_padding, layer.post_padding, strict=True))
    halves = [(total // 2, total - total // 2) for total in (max(t, 0) for t in same_totals)]
    return halves if mode == "SAME_UPPER" else [(after, before) for before, after in halves]


def same_totals(sizes: Sequence[int], extents: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The padding that makes each output size the input size over the stride, rounded up."""
    return [(-(-n // s) - 1) * s + e - n for n, e, s in zip(sizes, extents, strides, strict=True)]


def _extents(layer: Layer) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(layer.kernel_size_nd, layer.dilation_nd, strict=True)]


def _weights(layer: Layer, fed: Array | None) -> Array:
    weights = layer.read("kernel") if fed is None else fed
    if weights is None:
        raise ReplayError("it has no kernel")
    return weights


def _with_bias(layer: Layer, y: Array, fed: Array | None, spatial: int) -> Array:
    bias = layer.read("bias") if fed is None else fed
    if bias is not None:
        y += bias.reshape(-1, *[1] * spatial)
    return y


@kernel("CONVOLUTION", "IConvolutionLayer")
def convolution(
    layer: Layer, x: Array, weights: Array | None = None, bias: Array | None = None
) -> Array:
    extents, strides, groups = _extents(layer), tuple(layer.stride_nd), layer.num_groups
    rank, maps = len(extents), layer.num_output_maps
    leading, x = (
        x.shape[: -rank - 1],
        x.reshape(math.prod(x.shape[: -rank - 1]), *x.shape[-rank - 1 :]),
    )
    amounts = layer_padding(layer, same_totals(x.shape[2:], extents, strides))
    if layer.padding_mode.name == "EXPLICIT_ROUND_UP":
        amounts = [(b, a + s - 1) for (b, a), s in zip(amounts, strides, strict=True)]
    padded = np.pad(x, [(0, 0), (0, 0), *amounts]) if np.any(amounts) else x
    if set(extents) == set(strides) == {1}:  # No windows to gather, and most layers are such.
        columns = padded.reshape(len(x), groups, x.shape[1] // groups, math.prod(padded.shape[2:]))
        y = _weights(layer, weights).reshape(groups, maps // groups, -1) @ columns
        return _with_bias(layer, y.reshape(*leading, maps, *padded.shape[2:]), bias, rank)
    windows: Any = sliding_window_view(padded, extents, tuple(range(2, 2 + rank)))
    windows = windows[(..., *(slice(None, None, n) for n in (*strides, *layer.dilation_nd)))]
    sizes = windows.shape[2 : 2 + rank]
    # To [batch, channel, *tap, *position], so that copying a band of it gives a patch matrix.
    windows = np.moveaxis(windows, range(2, 2 + rank), range(-rank, 0))
    filters = _weights(layer, weights).reshape(groups, maps // groups, -1)
    band = max(_MAX_PATCH_ELEMENTS // (groups * filters.shape[2] * math.prod(sizes[1:])), 1)
    y = np.empty((len(x), maps, *sizes), np.float32)
    for index in range(len(x)):
        for first in range(0, sizes[0], band):
            rows = (..., slice(first, first + band), *[slice(None)] * (rank - 1))
            patches = windows[index][rows].reshape(groups, filters.shape[2], -1)
            y[index][rows] = (filters @ patches).reshape(maps, -1, *sizes[1:])
    return _with_bias(layer, y.reshape(*leading, maps, *sizes), bias, rank)


@kernel("DECONVOLUTION", "IDeconvolutionLayer")
def deconvolution(
    layer: Layer, x: Array, weights: Array | None = None, bias: Array | None = None
) -> Array:
    extents, strides, groups = _extents(layer), tuple(layer.stride_nd), layer.num_groups
    taps, maps = tuple(layer.kernel_size_nd), layer.num_output_maps
    batch, channels, *sizes = x.shape
    filters = _weights(layer, weights).reshape(groups, channels // groups, maps // groups, *taps)
    columns = x.reshape(batch, groups, channels // groups, math.prod(sizes))
    spans = [(n - 1) * s + 1 for n, s in zip(sizes, strides, strict=True)]
    y: Any = np.zeros(
        (batch, maps, *(n + e - 1 for n, e in zip(spans, extents, strict=True))), np.float32
    )
    for tap in np.ndindex(*taps):
        places = (
            slice(t * d, t * d + span, s)
            for t, d, span, s in zip(tap, layer.dilation_nd, spans, strides, strict=True)
        )
        spread = np.ascontiguousarray(filters[(..., *tap)].mT) @ columns
        y[(..., *places)] += spread.reshape(batch, maps, *sizes)
    amounts = layer_padding(layer, [e - s for e, s in zip(extents, strides, strict=True)])
    y = np.pad(y, [(0, 0), (0, 0), *((max(-b, 0), max(-a, 0)) for b, a in amounts)])
    y = y[(..., *(slice(max(b, 0), -a if a > 0 else None) for b, a in amounts))]
    return _with_bias(layer, y, bias, len(taps))
