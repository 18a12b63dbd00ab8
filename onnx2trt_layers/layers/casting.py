"""The cast layer, and keeping narrow types faithful inside their wider carriers."""

import numpy as np
from numpy.typing import DTypeLike

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.layers.folding import holds_sizes
from onnx2trt_layers.network import Value, dims, dtypes


def cast(x: Value, to: DTypeLike) -> Value:
    """Converts as C does: floats truncate to integers, and integers wrap around."""
    net, dtype = x.net, np.dtype(to)
    if dtype == x.dtype:
        return x
    if x.array is not None:
        return net.constant(x.array, dtype)
    if x.known is not None and holds_sizes(dtype):
        if dtype == dtypes.BOOL:
            return net.constant(np.frompyfunc(lambda n: 1 - dims.equal(n, 0), 1, 1)(x.known), dtype)
        return net.constant(x.known, dtype)
    if dtypes.is_float(dtype) and dtype.itemsize == 1:
        raise Unsupported(f"casting to {dtype.name} is not supported")
    result = reinterpret(x, dtype)
    fits = x.dtype == dtypes.BOOL or (dtypes.is_integer(x.dtype) and _contains(dtype, x.dtype))
    return result if fits else wrap_around(result)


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
