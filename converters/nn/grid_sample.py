"""GridSample and AffineGrid."""

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.elementwise.cast import widened
from onnx2trt_layers.lowering import Sizes, converter
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes

from .._checks import check_choice, require_shape
from ._interpolation import number
from ._sampling import sample_grid

_MODES = {
    "linear": "LINEAR",
    "bilinear": "LINEAR",
    "nearest": "NEAREST",
    "cubic": "CUBIC",
    "bicubic": "CUBIC",
}
_EDGES = {"zeros": "FILL", "border": "CLAMP", "reflection": "REFLECT"}


@converter("GridSample", since=16)
def grid_sample(
    net: Network, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str
) -> Value:
    check_choice("mode", mode, _MODES)
    check_choice("padding_mode", padding_mode, _EDGES)
    if x.rank < 3 or grid.rank != x.rank:
        raise Invalid(f"a grid of rank {grid.rank} does not fit an input of rank {x.rank}")
    require_shape("grid", grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
    common = x.dtype if x.dtype == grid.dtype else dtypes.FLOAT32
    operands = layers.cast(x, common), layers.cast(grid, common)
    y = sample_grid(*operands, _MODES[mode], _EDGES[padding_mode], bool(align_corners))
    return layers.cast(y, x.dtype)


@converter("AffineGrid", since=20)
def affine_grid(net: Network, theta: Value, size: Sizes, *, align_corners: int) -> Value:
    spatial = size[2:]
    rank = len(spatial)
    if rank not in (2, 3):
        raise Invalid(f"size must have 4 or 5 entries, not {len(size)}")
    require_shape("theta", theta, (size[0], rank, rank + 1))

    def column(index: int) -> Value:
        entries = layers.gather(widened(theta), net.constant(index), 2)
        return layers.reshape(entries, (theta.shape[0], *[1] * rank, rank))

    # Not a matrix product: TF32 would move the samples by a good part of a pixel.
    grid = column(rank)
    for axis, length in enumerate(spatial):
        net.require_at_least(length, 1, f"the size {size} must be positive")
        line = layers.cast(_pixel_centres(net, length, bool(align_corners)), grid.dtype)
        grid += layers.along(line, axis + 1, rank + 2) * column(rank - 1 - axis)
    return layers.cast(grid, theta.dtype)


def _pixel_centres(net: Network, length: Size, align_corners: bool) -> Value:
    steps = layers.arange(net, length, np.float32) * 2
    if align_corners:
        return steps / number(steps, dims.maximum(length - 1, 1)) - 1
    return (steps + 1) / number(steps, length) - 1
