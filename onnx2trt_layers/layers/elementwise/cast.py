"""The cast layer, and the casts that take arithmetic."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from onnx2trt_layers.layers.elementwise import narrow_floats, uint64
from onnx2trt_layers.layers.elementwise.carriers import reinterpret, wrap_around
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.movement.extents import moved
from onnx2trt_layers.layers.movement.folding import holds_sizes
from onnx2trt_layers.layers.movement.slice import before_expanding
from onnx2trt_layers.network import Value, dims, dtypes


@dataclass(frozen=True)
class WholeFloats:
    """The origin of integers that were computed in floats, which a cast back can use."""

    floats: Value


@dataclass(frozen=True)
class OtherFloats:
    """The origin of floats that were cast from floats. TensorRT's patterns reach across that."""

    source: Value


def cast(x: Value, to: DTypeLike, *, saturate: bool = True, round_mode: str = "up") -> Value:
    """Converts as C does: floats truncate to integers, and integers wrap around.

    The options apply to floats of 8 bits or fewer: see `narrow_floats.round_to`.
    """
    net, dtype = x.net, np.dtype(to)
    if dtype == x.dtype:
        return x
    if (emulated := _emulated_cast(x, dtype, saturate, round_mode)) is not None:
        return emulated
    if isinstance(x.origin, WholeFloats) and dtypes.is_float(dtype):
        return cast(x.origin.floats, dtype)
    if x.array is not None:
        return net.constant(x.array, dtype)
    if (thin := before_expanding(partial(cast, to=dtype), x)) is not None:
        return thin
    if x.known is not None and holds_sizes(dtype):
        if dtype == dtypes.BOOL:
            return net.constant(np.frompyfunc(lambda n: 1 - dims.equal(n, 0), 1, 1)(x.known), dtype)
        return net.constant(x.known, dtype)
    result = moved(x, reinterpret(x, dtype))
    if x.known is not None and dtypes.is_float(dtype):
        result.whole = x.known
    if dtypes.is_float(x.dtype) and dtypes.is_float(dtype):
        result.origin = OtherFloats(x)
    fits = x.dtype == dtypes.BOOL or (dtypes.is_integer(x.dtype) and _contains(dtype, x.dtype))
    return result if fits else wrap_around(result)


def _emulated_cast(x: Value, dtype: dtypes.DType, saturate: bool, round_mode: str) -> Value | None:
    """The casts that take arithmetic, as a cast of the carrier would give other values."""

    if dtypes.is_float(dtype) and dtype.itemsize == 1:
        wide = x if x.dtype == dtypes.FLOAT64 else cast(x, dtypes.FLOAT32)
        rounded = narrow_floats.round_to(wide, dtype, saturate=saturate, round_mode=round_mode)
        return reinterpret(rounded, dtype)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtypes.bits(dtype) < 8:
        low, high = dtypes.integer_range(dtype)
        whole = cast(x, dtypes.INT32)
        # ONNX defines nothing out of range. Do as constants do: ml_dtypes wraps, or gives 0.
        if dtypes.convert(np.array(high + 2, np.float32), dtype) != 0:
            return cast(whole, dtype)
        return reinterpret(select((whole < low) | (whole > high), 0, whole), dtype)
    if x.array is None and x.dtype == dtypes.UINT64 and dtypes.is_float(dtype):
        return cast(uint64.to_float(x), dtype)
    if x.array is None and dtype == dtypes.UINT64 and dtypes.is_float(x.dtype):
        return uint64.from_float(cast(x, dtypes.FLOAT32))
    return None


def real(x: Value) -> Value:
    """An integer as a float, for functions that only floats have; else `x`."""
    return x if dtypes.is_float(x.dtype) else cast(x, dtypes.FLOAT64)


def widened(x: Value) -> Value:
    """A 16-bit float as float32, for steps that would overflow or lose too much; else `x`."""
    return cast(x, dtypes.FLOAT32) if x.dtype in dtypes.HALVES else x


def _contains(wide: dtypes.DType, narrow: dtypes.DType) -> bool:
    if not dtypes.is_integer(wide):
        return False
    (low, high), (least, most) = dtypes.integer_range(wide), dtypes.integer_range(narrow)
    return low <= least and most <= high
