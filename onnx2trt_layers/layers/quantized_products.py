"""The products that can be quantized, each with the axes that its sums and scales follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from onnx2trt_layers.layers.convolution import convolution
from onnx2trt_layers.layers.deconvolution import deconvolution
from onnx2trt_layers.layers.matrix import matmul
from onnx2trt_layers.layers.quantized_values import Scaled
from onnx2trt_layers.layers.shuffling import along, reshape, squeeze
from onnx2trt_layers.layers.slicing import expand
from onnx2trt_layers.layers.windows import Window
from onnx2trt_layers.network import Size, Value


class Product(Protocol):
    #: Whether TensorRT's INT8 kernels are used for it without being asked for.
    prefers_native: ClassVar[bool]

    def __call__(self, x: Value, weights: Value, bias: Value | None) -> Value: ...

    def output_scale(self, x: Scaled, weights: Scaled) -> Value | None:
        """The scale of the sums, or None if the terms of one sum have different scales."""


class SplittableProduct(Product, Protocol):
    def summed_axes(self, weights: Value) -> tuple[int, ...]:
        """The axes of the weights that one sum runs over."""

    def paired_axes(self, weights: Value) -> tuple[int, int] | None:
        """An axis of the input and one of the weights that can be cut into pieces together."""


def varies_only_along(scale: Value, axis: int) -> bool:
    return all(size == 1 for i, size in enumerate(scale.shape) if i != axis)


@dataclass(frozen=True)
class Convolution:
    window: Window
    groups: int
    prefers_native: ClassVar[bool] = True

    def __call__(self, x: Value, weights: Value, bias: Value | None) -> Value:
        return convolution(x, weights, bias, self.window, self.groups)

    def output_scale(self, x: Scaled, weights: Scaled) -> Value | None:
        if x.scale.rank or not varies_only_along(weights.scale, 0):
            return None
        return x.scale * along(weights.scale, 1, self.window.rank + 2)

    def summed_axes(self, weights: Value) -> tuple[int, ...]:
        return tuple(range(1, weights.rank))

    def paired_axes(self, weights: Value) -> tuple[int, int] | None:
        return (1, 1) if self.groups == 1 else None


@dataclass(frozen=True)
class Deconvolution:
    window: Window
    groups: int
    pre: Sequence[Size]
    post: Sequence[Size]
    prefers_native: ClassVar[bool] = False

    def __call__(self, x: Value, weights: Value, bias: Value | None) -> Value:
        return deconvolution(x, weights, bias, self.window, self.groups, self.pre, self.post)

    def output_scale(self, x: Scaled, weights: Scaled) -> Value | None:
        channels, maps = weights.levels.value.shape[:2]
        scale = weights.scale
        depthwise = channels == self.groups and varies_only_along(scale, 0)
        if x.scale.rank or self.groups < 1 or not (depthwise or varies_only_along(scale, 1)):
            return None
        if scale.rank:
            scale = expand(reshape(scale, scale.shape[:2]), [self.groups, maps])
        return x.scale * along(scale, 1, self.window.rank + 2)


@dataclass(frozen=True)
class MatrixProduct:
    # Where it was measured, INT8 was no faster than TF32.
    prefers_native: ClassVar[bool] = False

    def __call__(self, x: Value, weights: Value, bias: Value | None) -> Value:
        product = matmul(x, weights)
        return product if bias is None else product + bias

    def output_scale(self, x: Scaled, weights: Scaled) -> Value | None:
        rows, columns = x.scale, weights.scale
        (inner,) = self.summed_axes(weights.levels.value)
        if (rows.rank and rows.shape[-1] != 1) or (columns.rank and columns.shape[inner] != 1):
            return None
        if rows.rank and weights.levels.value.rank == 1:
            rows = squeeze(rows, [-1])
        if columns.rank and x.levels.value.rank == 1:
            columns = squeeze(columns, [inner])
        return rows * columns

    def summed_axes(self, weights: Value) -> tuple[int, ...]:
        return (max(weights.rank - 2, 0),)

    def paired_axes(self, weights: Value) -> tuple[int, int] | None:
        return -1, self.summed_axes(weights)[0]
