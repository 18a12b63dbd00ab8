"""Keeps the buffers behind a network's weights alive, since TensorRT only points at them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.dtypes import Array

_COMPARED_BYTES = 4096


class WeightStore:
    def __init__(self, trt: Any) -> None:
        self._trt = trt
        self._buffers: list[Array] = []
        #: By layer name and attribute, the weights that TensorRT cannot give back as arrays.
        self.unreadable: dict[tuple[str, str], Array] = {}

    def identity(self, array: Array) -> Hashable:
        """A key that equal small arrays share, as do views of one large buffer."""
        if array.nbytes <= _COMPARED_BYTES:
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
        self._buffers.append(buffer)
        return self._trt.Weights(trt_dtype, buffer.ctypes.data, array.size)

    def record(self, layer: Any, attribute: str, array: Array) -> None:
        if array.dtype.type.__module__ != "numpy":
            self.unreadable[layer.name, attribute] = array
