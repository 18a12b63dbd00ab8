"""Keeps the buffers behind a network's weights alive, since TensorRT only points at them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.dtypes import Array, DType

_COMPARED_BYTES = 4096


@dataclass
class Held:
    array: Array
    #: `trt.Weights`, and the memory that they point at.
    weights: Any
    buffer: Array
    #: The node whose layer has them.
    node: str = ""


def may_be_learned(dtype: DType) -> bool:
    """Other types hold sizes, indices and flags."""
    return dtypes.is_float(dtype) or (dtypes.is_integer(dtype) and dtype.itemsize == 1)


class WeightStore:
    def __init__(self, trt: Any) -> None:
        self._trt = trt
        self._buffers: list[Array] = []
        #: Whether the engine is to take other weights later. Set it before the first layer.
        self.refittable = False
        #: For such an engine: by address, in the order in which layers took them.
        self.held: dict[int, Held] = {}
        self._latest: dict[int, Held] = {}
        #: By layer name and attribute, the weights that TensorRT cannot give back as arrays.
        self.unreadable: dict[tuple[str, str], Array] = {}

    def identity(self, array: Array) -> Hashable:
        """A key that views of one buffer share, as do equal small arrays that will stay equal."""
        if array.nbytes <= _COMPARED_BYTES and not (
            self.refittable and may_be_learned(array.dtype)
        ):
            return array.dtype, array.shape, array.tobytes()
        self._buffers.append(array)  # Its address must not be reused.
        return array.dtype, array.shape, array.strides, array.ctypes.data

    def hold(self, array: Array) -> Any:
        """`trt.Weights` for an array, valid as long as this store."""
        trt_dtype = dtypes.to_tensorrt(self._trt, array.dtype)
        if array.size == 0:
            return self._trt.Weights(trt_dtype)
        buffer = np.require(array, requirements=["C", "A"])
        if trt_dtype.name in ("INT4", "FP4"):
            nibbles = np.zeros(array.size + array.size % 2, np.uint8)
            nibbles[: array.size] = buffer.reshape(-1).view(np.uint8) & 15
            buffer = nibbles[0::2] | nibbles[1::2] << 4
        if buffer.ctypes.data in self.held:  # TensorRT names weights by their address.
            buffer = buffer.copy()
        self._buffers.append(buffer)
        weights = self._trt.Weights(trt_dtype, buffer.ctypes.data, array.size)
        if self.refittable:
            self.held[buffer.ctypes.data] = self._latest[id(array)] = Held(array, weights, buffer)
        return weights

    def record(self, layer: Any, attribute: str, array: Array) -> None:
        if held := self._latest.pop(id(array), None):
            held.node = layer.metadata
        if array.dtype.type.__module__ != "numpy":
            self.unreadable[layer.name, attribute] = array
