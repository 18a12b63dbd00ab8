"""The pooling layer."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.convolution import layer_padding, same_totals
from onnx2trt_layers.replay.kernel import Layer, ReplayError, kernel


@kernel("POOLING", "IPoolingLayer")
def pooling(layer: Layer, x: Array) -> Array:
    window, strides = tuple(layer.window_size_nd), tuple(layer.stride_nd)
    sizes = x.shape[-len(window) :]
    padding = layer_padding(layer, same_totals(sizes, window, strides))
    reach = padding
    if layer.padding_mode.name == "EXPLICIT_ROUND_UP":
        reach = [(b, a + s - 1) for (b, a), s in zip(padding, strides, strict=True)]

    def largest() -> Array:
        return _slide(np.maximum, x, window, strides, reach, -np.inf)

    def average() -> Array:
        counted, beyond = np.ones(sizes), reach
        if not layer.average_count_excludes_padding:
            counted = np.pad(counted, padding, constant_values=1)
            beyond = [(0, far - near) for (_, far), (_, near) in zip(reach, padding, strict=True)]
        total = _slide(np.add, x.astype(np.float64), window, strides, reach, 0)
        mean: Array = total / _slide(np.add, counted, window, strides, beyond, 0)
        return mean

    if layer.type.name == "MAX_AVERAGE_BLEND":
        blend = float(layer.blend_factor)
        return (1 - blend) * largest() + blend * average()
    return largest() if layer.type.name == "MAX" else average()


def _slide(
    combine: np.ufunc,
    x: Array,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    fill: float,
) -> Array:
    leading = x.ndim - len(window)
    x = np.pad(x, [*[(0, 0)] * leading, *padding], constant_values=fill)
    for axis, (taps, stride) in enumerate(zip(window, strides, strict=True), leading):
        starts = x.shape[axis] - taps + 1
        if starts < 1:
            raise ReplayError(f"the window {list(window)} is larger than the padded input")
        views = (
            x[(*[slice(None)] * axis, slice(tap, tap + starts, stride))] for tap in range(taps)
        )
        x = reduce(combine, views)
    return x
