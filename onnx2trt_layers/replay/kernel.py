"""How a layer kind is given its NumPy meaning."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from onnx2trt_layers.errors import Error
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.network.definition import attribute_of

Function = TypeVar("Function", bound=Callable[..., Any])

_BLOCK = 2**15


class ReplayError(Error):
    """The network cannot be evaluated, or would fail on these inputs."""


@dataclass(frozen=True)
class Kernel:
    layer_class: str
    function: Callable[..., Any]


_kernels: dict[str, Kernel] = {}


def kernel(kind: str, layer_class: str) -> Callable[[Function], Function]:
    """Registers a function of the layer and its input arrays (None for an unset one).

    Floats narrower than 32 bits arrive as float32, and results are rounded to the output's type.
    """

    def register(function: Function) -> Function:
        _kernels[kind] = Kernel(layer_class, function)
        return function

    return register


@cache
def kernels() -> Mapping[str, Kernel]:
    package = importlib.import_module(__name__.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _kernels


class Layer:
    """A TensorRT layer as a kernel sees it: its own attributes, and its weights as arrays."""

    def __init__(
        self,
        layer: Any,
        unreadable: Mapping[tuple[str, str], Array],
    ) -> None:
        self._layer, self._unreadable = layer, unreadable

    def __getattr__(self, name: str) -> Any:
        return attribute_of(self._layer, name)

    def read(self, attribute: str) -> Array | None:
        """Flat weights, or None if there are none."""
        weights = self._unreadable.get((self._layer.name, attribute))
        if weights is None:
            weights = getattr(self._layer, attribute)
        if weights is None or weights.size == 0:
            return None
        if not isinstance(weights, np.ndarray):
            raise ReplayError(f"TensorRT does not give back {weights.dtype.name} weights")
        return working(weights).reshape(-1)


def working(array: Array) -> Array:
    """The array in the type that kernels compute in."""
    if dtypes.is_float(array.dtype):
        return dtypes.convert(array, dtypes.FLOAT32)
    return array if array.dtype.kind in "biu" else dtypes.convert(array, dtypes.INT8)


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def in_blocks(function: Callable[[Array], Array], array: Array) -> Array:
    """Applies a function of each element. In blocks, its many steps stay in the cache."""
    flat = array.ravel()
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
    return result.reshape(array.shape)
