"""Faster forms of a linear Resize."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.layers.math.matmul import note_added_zeros
from onnx2trt_layers.layers.movement.shuffle import Shuffle, with_static_axis
from onnx2trt_layers.layers.nn.convolution_layer import convolution_layer
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.network import Value, dims, dtypes

from ._resize_axes import Axis, resized_shape

LINEAR_RESIZE = "linear resize"

Resize = Callable[[Value], Value]

_LONGEST_AXIS = 1024
_LARGE = 2**22


def faster_resize(
    x: Value, axes: list[Axis], in_layer: Resize, matrix_of: Callable[[Axis, int], Value]
) -> Value | None:
    """`matrix_of` gives the weights of an axis of some length, as [outputs, inputs]."""
    is_image = x.rank > 2 and min(axis.index for axis in axes) > 1 and isinstance(x.shape[1], int)
    if not is_image or x.dtype not in dtypes.HALVES or x.known is not None:
        return None  # In float32, these would round to TF32.
    forms: dict[str, Resize] = {"channels last": lambda x: in_layer(_with_channels_last(x))}
    matrices = {
        axis.index: partial(matrix_of, axis, axis.length)
        for axis in axes
        if isinstance(axis.length, int) and dims.bounds(axis.size + axis.length)[1] <= _LONGEST_AXIS
    }
    if len(matrices) == len(axes):
        forms["products"] = partial(_by_products, matrices)
    form = x.net.choose_by_speed(LINEAR_RESIZE, forms, _fastest(x, axes))
    return None if form is None else form(x)


def _fastest(x: Value, axes: list[Axis]) -> str | None:
    elements = dims.product(resized_shape(x, axes))
    grows = all(dims.at_most(2 * axis.length, axis.size) != 0 for axis in axes)
    if x.rank != 4 or not grows or dims.bounds(elements)[1] < _LARGE:
        return None
    if x.net.label not in x.net.facts.before_convolutions:
        is_steep = all(dims.at_most(4 * axis.length, axis.size) == 1 for axis in axes)
        return "products" if is_steep and x.shape[1] % 8 != 0 else None
    is_transposed = isinstance(x.origin, Shuffle) and (x.origin.first or x.origin.second)
    return "channels last" if is_transposed else None


def _with_channels_last(x: Value) -> Value:
    """A convolution that changes nothing makes TensorRT lay its result out so."""
    channels, ones, zeros = x.static(1, "the channels"), (1,) * (x.rank - 2), (0,) * (x.rank - 2)
    kernel = x.net.constant(np.ones((channels, 1, *ones)), x.dtype)
    window = Window(ones, ones, ones, zeros, zeros)
    return convolution_layer(with_static_axis(x, 1, channels), kernel, None, window, channels)


def _by_products(matrices: Mapping[int, Callable[[], Value]], x: Value) -> Value:
    note_added_zeros(x.net)
    for axis in sorted(matrices):
        matrix, shape = layers.cast(matrices[axis](), x.dtype), list(x.shape)
        outer, inner = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
        if inner == 1:
            rows = layers.reshape(x, [outer, shape[axis]])
            x = layers.matmul(rows, layers.transpose(matrix, [1, 0]))
        else:
            x = layers.matmul(matrix, layers.reshape(x, [outer, shape[axis], inner]))
        shape[axis] = matrix.shape[0]
        x = layers.reshape(x, shape)
    return x
