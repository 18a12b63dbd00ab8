"""Imitates the rounding of other correct implementations, to learn how far outputs may move."""

import ml_dtypes
import numpy as np

from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.replay.kernel import Rounding

_FLOAT32_STEP = 2.0**-23
# Fast sigmoids and the like are accurate to a step of 1.0, not to a step of their result.
_SATURATING = (
    "SIGMOID",
    "TANH",
    "ERF",
    "SIN",
    "COS",
    "SOFTPLUS",
    "ELU",
    "SELU",
    "GELU_ERF",
    "GELU_TANH",
)


class Noise:
    def __init__(self, seed: int, *, gpu: bool) -> None:
        self._random = np.random.default_rng(seed)
        self._gpu = gpu
        self._half_step = np.uint32(0 if seed % 2 else 0x1000)  # Some kernels round, some cut.

    def operand(self, array: Array) -> Array:
        """A GPU multiplies float32 as TF32, which keeps 10 bits of the fraction."""
        if not self._gpu or array.dtype != dtypes.FLOAT32:
            return array
        bits = np.ascontiguousarray(array).view(np.uint32)
        rounded = ((bits + self._half_step) & np.uint32(0xFFFFE000)).view(np.float32)
        return np.where(np.isfinite(array), rounded.reshape(array.shape), array)

    def result(self, array: Array, dtype: DType, rounding: Rounding, function: str) -> Array:
        """Moves each element by about a rounding step. Whole numbers are exact anywhere."""
        if rounding == "exact" or not dtypes.is_float(dtype) or array.size == 0:
            return array
        inexact = np.isfinite(array) & (array != np.rint(array))
        magnitude = np.where(inexact, np.abs(array), np.float32(0))
        spread = magnitude * (float(ml_dtypes.finfo(dtype).eps) / 2)
        if rounding != "element":  # The error of a sum follows its terms, not its result.
            spread += np.float32(2 * _FLOAT32_STEP * magnitude.mean())
        if function in _SATURATING:
            spread += np.float32(_FLOAT32_STEP * (4 if self._gpu else 1))
        shake = self._random.random(array.shape, np.float32) * 4 - 2
        return np.where(inexact, array + spread * shake, array)
