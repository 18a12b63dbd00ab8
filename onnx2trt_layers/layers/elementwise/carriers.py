"""Keeps narrow types faithful inside the wider types that carry them in TensorRT."""

from onnx2trt_layers.network import Value, dtypes


def reinterpret(x: Value, dtype: dtypes.DType) -> Value:
    """A cast of the carrier alone, for elements that are known to fit `dtype`."""
    net, carrier = x.net, dtypes.carrier(dtype)
    if x.array is not None:
        return net.constant(x.array, dtype)
    if carrier == dtypes.carrier(x.dtype):
        return x.retyped(dtype)
    return net.add("cast", x, dtypes.to_tensorrt(net.trt, carrier), dtype=dtype, shape=x.shape)


def wrap_around(x: Value) -> Value:
    """Brings a narrow integer that may have overflowed in its carrier back into its range."""
    if not dtypes.is_integer(x.dtype) or x.dtype.itemsize == dtypes.carrier(x.dtype).itemsize:
        return x
    low, high = dtypes.integer_range(x.dtype)
    period = high - low + 1
    wide = reinterpret(x, dtypes.carrier(x.dtype))
    return reinterpret(wide - (wide - low if low else wide) // period * period, x.dtype)
