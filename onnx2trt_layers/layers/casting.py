"""The cast layer, and keeping narrow types faithful inside their wider carriers."""

import numpy as np
from numpy.typing import DTypeLike

from onnx2trt_layers.layers.folding import holds_sizes
from onnx2trt_layers.network import Value, dims, dtypes


def cast(x: Value, to: DTypeLike, *, saturate: bool = True, round_mode: str = "up") -> Value:
    """Converts as C does: floats truncate to integers, and integers wrap around.

    The options apply to floats of 8 bits or fewer: see `narrow_floats.round_to`.
    """
    net, dtype = x.net, np.dtype(to)
    if dtype == x.dtype:
        return x
    if dtypes.is_float(dtype) and dtype.itemsize == 1:
        from onnx2trt_layers.layers.narrow_floats import round_to  # It imports this module.

        wide = x if x.dtype == dtypes.FLOAT64 else cast(x, dtypes.FLOAT32)
        return reinterpret(round_to(wide, dtype, saturate=saturate, round_mode=round_mode), dtype)
    if x.array is not None:
        return net.constant(x.array, dtype)
    if x.known is not None and holds_sizes(dtype):
        if dtype == dtypes.BOOL:
            return net.constant(np.frompyfunc(lambda n: 1 - dims.equal(n, 0), 1, 1)(x.known), dtype)
        return net.constant(x.known, dtype)
    result = reinterpret(x, dtype)
    fits = x.dtype == dtypes.BOOL or (dtypes.is_integer(x.dtype) and _contains(dtype, x.dtype))
    return result if fits else wrap_around(result)


def widened(x: Value) -> Value:
    """A 16-bit float as float32, for steps that would overflow or lose too much; else `x`."""
    return cast(x, dtypes.FLOAT32) if x.dtype in dtypes.HALVES else x


def _contains(wide: dtypes.DType, narrow: dtypes.DType) -> bool:
    if not dtypes.is_integer(wide):
        return False
    (low, high), (least, most) = dtypes.integer_range(wide), dtypes.integer_range(narrow)
    return low <= least and most <= high


def reinterpret(x: Value, dtype: dtypes.DType) -> Value:
    """A cast of the carrier alone, for elements that are known to fit `dtype`."""
    net, carrier = x.net, dtypes.carrier(dtype)
    if x.array is not None:
        return net.constant(x.array, dtype)
    if carrier == dtypes.carrier(x.dtype):
        return Value(net, dtype, x.shape, lambda: x.tensor)
    return net.add("cast", x, dtypes.to_tensorrt(net.trt, carrier), dtype=dtype, shape=x.shape)


def wrap_around(x: Value) -> Value:
    """Brings a narrow integer that may have overflowed in its carrier back into its range."""
    if not dtypes.is_integer(x.dtype) or x.dtype.itemsize == dtypes.carrier(x.dtype).itemsize:
        return x
    low, high = dtypes.integer_range(x.dtype)
    period = high - low + 1
    wide = reinterpret(x, dtypes.carrier(x.dtype))
    return reinterpret(wide - (wide - low if low else wide) // period * period, x.dtype)


def signed_order(x: Value) -> Value:
    """uint64 as int64 of the same order, by flipping the top bit; `unsigned_order` undoes it."""
    return reinterpret(x, dtypes.INT64) + dims.INT64_RANGE[0]


def unsigned_order(x: Value) -> Value:
    return reinterpret(x + dims.INT64_RANGE[0], dtypes.UINT64)
