"""Imitates the rounding of other correct implementations, to learn how far outputs may move."""

import ml_dtypes
import numpy as np

from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.replay.kernel import Rounding, in_blocks

_FLOAT32_STEP, _FLOAT16_LEAST_STEP = 2.0**-23, 2.0**-24
#: About how far two orders of summing a thousand products differ, with trained weights.
_SUM_STEPS = 4
#: The bits of the float32s 2**-14 and 2**15, between which float16 has all its precision.
_FLOAT16_BOTTOM, _FLOAT16_TOP = np.uint32(0x38800000), np.uint32(0x47000000)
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

    def inner(self, array: Array) -> Array:
        sizes = _inexact_sizes(np.atleast_1d(array))
        return np.asarray(array + (sizes * self._shake(sizes) * _FLOAT32_STEP).reshape(array.shape))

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
        # The error of a sum follows its terms, not its result.
        is_sum = rounding in ("sum", "product")
        floor = (
            _SUM_STEPS * _FLOAT32_STEP * float(_inexact_sizes(_some(array)).mean())
            if is_sum
            else 0.0
        )
        if function in ("SUM", "AVG", "AVERAGE") and terms is not None and terms.size:
            count, some = terms.size / array.size, _some(terms)  # Long sums drift, unless pairwise.
            typical = float(np.abs(some).sum(where=np.isfinite(some), dtype=np.float64)) / some.size
            scale = typical * (count if function == "SUM" else 1)
            floor = max(floor, _FLOAT32_STEP * scale * max(count**0.5 / 16, 1))
        if self._gpu and rounding == "product" and dtype in dtypes.HALVES:
            floor *= float(ml_dtypes.finfo(dtype).eps) / (
                2 * _SUM_STEPS * _FLOAT32_STEP
            )  # Its parts are rounded too.
        if function in _SATURATING:
            floor += _FLOAT32_STEP * (4 if self._gpu else 1)
        if dtype == dtypes.FLOAT16:  # Its steps get no smaller than this, however small the value.
            floor += _FLOAT16_LEAST_STEP / 2
        half_step = float(ml_dtypes.finfo(dtype).eps) / 2

        def moved(block: Array) -> Array:
            spread = _inexact_sizes(block)
            shake, inexact = self._shake(spread), spread > 0
            spread *= half_step
            if floor:
                spread += floor * inexact.astype(np.float32)
            spread *= shake
            return np.asarray(block + spread)

        return in_blocks(moved, array)

    def _shake(self, sizes: Array) -> Array:
        """Uniform in [-2, 2], by a hash of each element.

        Equal elements round alike, so in padding or a flat image errors add up and do not cancel.
        """
        mixed = sizes.view(np.uint32) * self._mixer
        mixed ^= mixed >> 15
        mixed *= self._mixer
        return np.asarray(np.multiply(mixed.view(np.int32), 2.0**-30, dtype=np.float32))


def _inexact_sizes(array: Array) -> Array:
    """The absolute values, with 0 for whole numbers, NaN and infinity."""
    sizes: Array = np.fmin(np.abs(array, dtype=np.float32), 2**24)
    sizes *= np.floor(sizes) < sizes
    return sizes


def _some(array: Array) -> Array:
    """Enough elements to tell their usual size."""
    return array.ravel("K")[:: array.size // 2**16 | 1]


def rounded_to_float16(array: Array) -> Array:
    """As float32. NumPy's own two casts take several times as long."""

    def rounded(block: Array) -> Array:
        exponents = block.view(np.uint32) & np.uint32(0x7F800000)
        if exponents.max() >= _FLOAT16_TOP:
            return block.astype(np.float16).astype(np.float32)
        # Beside 1.5 * 2**13 times its binade, an element keeps the bits that float16 has.
        large = (np.maximum(exponents, _FLOAT16_BOTTOM) + np.uint32(0x06C00000)).view(np.float32)
        return np.asarray(np.copysign((block + large) - large, block))

    return in_blocks(rounded, dtypes.convert(array, dtypes.FLOAT32))
