"""The products that can be quantized, each with the axes that its sums and scales follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from onnx2trt_layers.layers.math.matmul import matmul
from onnx2trt_layers.layers.movement.shuffle import along, reshape, squeeze
from onnx2trt_layers.layers.movement.slice import expand
from onnx2trt_layers.network import Value
from onnx2trt_layers.quantization.levels import Scaled

#: Applies weights and a bias to floats.
Filter: TypeAlias = Callable[[Value, Value, Value | None], Value]


class Product(Protocol):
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
    convolve: Filter
    groups: int

    def __call__(self, x: Value, weights: Value, bias: Value | None) -> Value:
        return self.convolve(x, weights, bias)

    def output_scale(self, x: Scaled, weights: Scaled) -> Value | None:
        if x.scale.rank or not varies_only_along(weights.scale, 0):
            return None
        return x.scale * along(weights.scale, 1, weights.levels.value.rank)

    def summed_axes(self, weights: Value) -> tuple[int, ...]:
        return tuple(range(1, weights.rank))

    def paired_axes(self, weights: Value) -> tuple[int, int] | None:
        return (1, 1) if self.groups == 1 else None


@dataclass(frozen=True)
class Deconvolution:
    deconvolve: Filter
    groups: int

    def __call__(self, x: Value, weights: Value, bias: Value | None) -> Value:
        return self.deconvolve(x, weights, bias)

    def output_scale(self, x: Scaled, weights: Scaled) -> Value | None:
        channels, maps = weights.levels.value.shape[:2]
        scale = weights.scale
        depthwise = channels == self.groups and varies_only_along(scale, 0)
        if x.scale.rank or self.groups < 1 or not (depthwise or varies_only_along(scale, 1)):
            return None
        if scale.rank:
            scale = expand(reshape(scale, scale.shape[:2]), [self.groups, maps])
        return x.scale * along(scale, 1, weights.levels.value.rank)


@dataclass(frozen=True)
class MatrixProduct:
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
