"""The resize and grid sample layers."""

import itertools
from collections.abc import Callable

import numpy as np

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import Layer, kernel

#: Indices on one axis, each with the weights of the elements there.
Taps = list[tuple[Array, Array]]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "HALF_UP": lambda position: np.floor(position + 0.5),
    "HALF_DOWN": lambda position: np.ceil(position - 0.5),
}
_GRID_CUBIC_COEFF = -0.75


@kernel("RESIZE", "IResizeLayer")
def resize(layer: Layer, x: Array, sizes: Array | None = None) -> Array:
    if sizes is None and len(layer.scales):
        sizes = np.floor(np.array(x.shape, np.float32) * np.array(layer.scales, np.float32))
    mode = layer.resize_mode.name
    for axis, count in enumerate(map(int, layer.shape if sizes is None else sizes)):
        length = x.shape[axis]
        if count == length:
            continue
        positions = _source_positions(layer, length, count)
        if mode == "NEAREST":
            nearest = _ROUNDINGS[layer.nearest_rounding.name](positions)
            x = x.take(nearest.astype(np.int64), axis, mode="clip")
            continue
        taps = _taps(positions, mode, layer.cubic_coeff)
        if layer.exclude_outside:
            taps = [(index, weight * (index >= 0) * (index < length)) for index, weight in taps]
        total, inner = sum(weight for _, weight in taps), [1] * (x.ndim - axis - 1)
        x = np.asarray(
            sum(
                x.take(index, axis, mode="clip") * np.float32(weight / total).reshape(-1, *inner)
                for index, weight in taps
            )
        )
    return x


def _source_positions(layer: Layer, length: int, count: int) -> Array:
    steps = np.arange(count, dtype=np.float64)
    if count == 1 and layer.selector_for_single_pixel.name == "UPPER":
        return steps
    match layer.coordinate_transformation.name:
        case "ALIGN_CORNERS":
            return steps * (length - 1) / max(count - 1, 1)
        case "ASYMMETRIC":
            return steps * length / count
    return (steps + 0.5) * length / count - 0.5


def _taps(positions: Array, mode: str, a: float) -> Taps:
    below = np.floor(positions).astype(np.int64)
    if mode == "LINEAR":
        return [(below, below + 1 - positions), (below + 1, positions - below)]
    taps = []
    for offset in (-1, 0, 1, 2):
        d = np.abs(below + offset - positions)
        near, far = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
        taps.append((below + offset, near if offset in (0, 1) else far))
    return taps


@kernel("GRID_SAMPLE", "IGridSampleLayer")
def grid_sample(layer: Layer, x: Array, grid: Array) -> Array:
    spatial = x.shape[2:]
    per_axis = [_grid_taps(layer, grid[..., -1 - i], n) for i, n in enumerate(spatial)]
    batches = np.arange(len(x)).reshape(-1, *[1] * len(spatial))
    pixels = np.moveaxis(x, 1, -1)
    y = np.zeros((*grid.shape[:-1], x.shape[1]), np.float32)
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        y += pixels[(batches, *indices)] * np.prod(weights, 0)[..., None]
    return np.moveaxis(y, -1, 1)


def _grid_taps(layer: Layer, normalized: Array, length: int) -> Taps:
    mode, edges = layer.interpolation_mode.name, layer.sample_mode.name
    low, span = (0.0, length - 1) if layer.align_corners else (-0.5, length)
    positions = (normalized + 1) / 2 * span + low

    def inside(places: Array) -> Array:
        if edges == "REFLECT" and span:
            places = low + span - np.abs((places - low) % (2 * span) - span)
        return np.clip(places, 0, length - 1)

    if edges != "FILL" and mode != "CUBIC":
        positions = inside(positions)
    if mode == "NEAREST":
        taps = [(np.rint(positions), np.ones_like(positions))]
    else:
        taps = _taps(positions, mode, _GRID_CUBIC_COEFF)
    if edges == "FILL":
        taps = [(index, weight * (index >= 0) * (index < length)) for index, weight in taps]
    return [(inside(index).astype(np.int64), weight) for index, weight in taps]
