"""DeformConv: samples the shifted taps, then multiplies them with the weights."""

import math

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.nn.convolution_layer import check_operands
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Shape, Value, dims, dtypes

from .._checks import require_shape
from .._windows import kernel_size, read_window
from ._sampling import sample_grid


@converter("DeformConv", since=19)
def deform_conv(
    net: Network,
    x: Value,
    weights: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(kernel_size(x, weights, kernel_shape), strides, dilations, pads, "NOTSET")
    maps = weights.static(0, "the number of output channels")
    channels = weights.static(1, "the number of input channels") * group
    check_operands(x, weights, bias, group, channels, maps)
    if offset_group < 1 or channels % offset_group:
        raise Invalid(f"offset_group {offset_group} does not divide {channels} channels")
    batch, spatial, taps = x.shape[0], x.shape[2:], math.prod(window.kernel)
    sizes = tuple(window.output_sizes(net, spatial))
    require_shape("offset", offset, (batch, offset_group * taps * window.rank, *sizes))

    images, count = batch * offset_group, dims.product(sizes)
    shifts = layers.reshape(layers.cast(offset, dtypes.FLOAT32), (images, taps, window.rank, count))
    grid = _grid(layers.transpose(shifts, [0, 1, 3, 2]), window, spatial, sizes)
    grid = layers.reshape(grid, (images, taps * sizes[0], *sizes[1:], window.rank))
    # The grid needs float32 to place samples within a pixel, and the layer takes one type.
    planes = layers.cast(x, dtypes.FLOAT32)
    planes = layers.reshape(planes, (images, channels // offset_group, *spatial))
    samples = layers.cast(sample_grid(planes, grid, "LINEAR", "FILL", False), x.dtype)
    if mask is not None:
        require_shape("mask", mask, (batch, offset_group * taps, *sizes))
        samples *= layers.reshape(mask, (images, 1, *samples.shape[2:]))

    depth = channels // group * taps
    filters = layers.reshape(weights, (group, maps // group, depth))
    y = layers.matmul(filters, layers.reshape(samples, (batch, group, depth, count)))
    y = layers.reshape(y, (batch, maps, *sizes))
    return y if bias is None else y + layers.along(bias, 1, y.rank)


def _grid(shifts: Value, window: Window, spatial: Shape, sizes: Shape) -> Value:
    """Turns `shifts` [images, taps, outputs, axes] into normalized positions, last axis first."""
    net, rank = shifts.net, window.rank
    origins = layers.full(net, (), 0, dtypes.FLOAT32)
    for axis, size in enumerate(sizes):
        starts = layers.arange(net, size, dtypes.FLOAT32) * window.strides[axis]
        origins += layers.along(starts, axis, rank + 1) * np.eye(rank)[axis]
    origins = layers.reshape(origins, (dims.product(sizes), rank))
    taps = np.indices(window.kernel).reshape(rank, -1).T * window.dilations - window.pre
    positions = shifts + origins + taps[:, None]
    normalized = (positions * 2 + 1) / net.constant(spatial, dtypes.FLOAT32) - 1
    return layers.narrow(normalized, -1, rank - 1, rank, -1)
