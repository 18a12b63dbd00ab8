"""Imitates the rounding of other correct implementations, to learn how far outputs may move."""

import ml_dtypes
import numpy as np

from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.replay.kernel import Rounding

_FLOAT32_STEP = 2.0**-23
#: About how far two orders of summing a thousand products differ, with trained weights.
_SUM_STEPS = 4
#: These give one of their operands back.
_CHOOSING = ("MAX", "MIN")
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
        self._mixer = np.random.default_rng(seed).integers(2**32, dtype=np.uint32) | np.uint32(1)
        self._gpu = gpu
        self._half_step = np.uint32(0 if seed % 2 else 0x1000)  # Some kernels round, some cut.

    def operand(self, array: Array) -> Array:
        """A GPU multiplies float32 as TF32, which keeps 10 bits of the fraction."""
        if not self._gpu or array.dtype != dtypes.FLOAT32:
            return array
        bits = np.ascontiguousarray(array).view(np.uint32)
        bits = bits + self._half_step
        bits &= np.uint32(0xFFFFE000)
        rounded = bits.view(np.float32).reshape(array.shape)
        np.copyto(rounded, array, where=np.isnan(array))  # A carry may have run out of its bits.
        return rounded

    def result(
        self, array: Array, dtype: DType, rounding: Rounding, function: str, terms: Array | None
    ) -> Array:
        """Moves each element by about a rounding step. Whole numbers are exact anywhere.

        `terms` is the layer's first input.
        """
        if rounding == "exact" or not dtypes.is_float(dtype) or array.size == 0:
            return array
        if function in _CHOOSING or (rounding == "narrowing" and dtype not in dtypes.HALVES):
            return array
        spread = np.abs(np.atleast_1d(array), dtype=np.float32)
        shake = self._shake(spread)
        inexact = np.floor(spread) < spread  # False for NaN and infinity too.
        np.copyto(spread, 0, where=~inexact)
        # The error of a sum follows its terms, not its result.
        is_sum = rounding in ("sum", "product")
        floor = _SUM_STEPS * _FLOAT32_STEP * float(spread.mean()) if is_sum else 0.0
        if function in ("SUM", "AVG", "AVERAGE") and terms is not None and terms.size:
            count = terms.size / array.size  # Long sums that are not done pairwise drift.
            typical = float(np.abs(terms).mean(where=np.isfinite(terms), dtype=np.float64))
            scale = typical * (count if function == "SUM" else 1)
            floor = max(floor, _FLOAT32_STEP * scale * max(count**0.5 / 16, 1))
        if function in _SATURATING:
            floor += _FLOAT32_STEP * (4 if self._gpu else 1)
        spread *= float(ml_dtypes.finfo(dtype).eps) / 2
        if floor:
            spread += floor * inexact.astype(np.float32)
        spread *= shake
        return np.asarray(array + spread.reshape(array.shape))

    def _shake(self, sizes: Array) -> Array:
        """Uniform in [-2, 2], by a hash of each element.

        Equal elements round alike, so in padding or a flat image errors add up and do not cancel.
        """
        mixed = sizes.view(np.uint32) * self._mixer
        mixed ^= mixed >> 15
        mixed *= self._mixer
        return np.asarray(np.multiply(mixed.view(np.int32), 2.0**-30, dtype=np.float32))
