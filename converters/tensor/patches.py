"""Col2Im and CenterCropPad."""

import math

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.elementwise.cast import widened
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.lowering import Ints, Sizes, converter
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes
from onnx2trt_layers.network.axes import normalize_axes

from .._windows import read_window


@converter("Col2Im", since=18)
def col2im(
    net: Network,
    x: Value,
    image_shape: Sizes,
    block_shape: Ints,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(block_shape, strides, dilations, pads, "NOTSET")
    if x.rank != 3 or len(image_shape) != window.rank:
        raise Invalid("the input must have rank 3, and image_shape the length of block_shape")
    counts = window.output_sizes(net, image_shape)
    reason = f"the image has {counts} blocks, but the input has {x.shape[2]}"
    net.require(dims.equal(dims.product(counts), x.shape[2]), reason)
    batch, channels = x.shape[0], x.shape[1] // math.prod(window.kernel)
    y = layers.cast(x, dtypes.INT32) if x.dtype == dtypes.BOOL else widened(x)
    y = layers.reshape(y, (batch * channels, *window.kernel, *counts))
    pairs = [axis for i in range(1, window.rank + 1) for axis in (i, i + window.rank)]
    merged = [taps * count for taps, count in zip(window.kernel, counts, strict=True)]
    y = layers.reshape(layers.transpose(y, [0, *pairs]), (batch * channels, *merged))
    for index, (size, count) in enumerate(zip(image_shape, counts, strict=True)):
        y = _add_overlaps(y, index + 1, window.on_axis(index), size, count)
    return layers.reshape(layers.cast(y, x.dtype), (batch, channels, *image_shape))


def _add_overlaps(x: Value, axis: int, window: Window, size: Size, count: Size) -> Value:
    """Turns an axis of taps times `count` blocks into pixels, each the sum of what lands on it."""
    (stride,), (dilation,), (extent,) = window.strides, window.dilations, window.extents
    pixels = layers.along(layers.arange(x.net, size, dtypes.INT32), 0, 2) + window.pre[0]
    blocks = pixels // stride - np.arange(math.ceil(extent / stride))
    distances = pixels - blocks * stride
    taps = distances // dilation
    on_a_tap = layers.equal(taps * dilation, distances) & (distances < extent)
    lands = on_a_tap & (blocks > -1) & (blocks < count)
    found = layers.gather(x, layers.select(lands, taps * count + blocks, 0), axis, in_range=True)
    lands = layers.reshape(lands, (*lands.shape, *[1] * (x.rank - axis - 1)))
    return layers.reduce("SUM", layers.select(lands, found, 0), [axis + 1])


@converter("CenterCropPad", since=18)
def center_crop_pad(
    net: Network, x: Value, shape: Sizes, *, axes: list[int] | None = None
) -> Value:
    indices = normalize_axes(axes or list(range(x.rank)), x.rank)
    if len(shape) != len(indices):
        raise Invalid(f"shape must have {len(indices)} entries, not {len(shape)}")
    wanted = dict(zip(indices, shape, strict=True))
    growth = [wanted.get(axis, length) - length for axis, length in enumerate(x.shape)]
    before = [dims.maximum(n, 0) // 2 - dims.maximum(-n, 0) // 2 for n in growth]
    return layers.pad(x, before, [n - first for n, first in zip(growth, before, strict=True)])
