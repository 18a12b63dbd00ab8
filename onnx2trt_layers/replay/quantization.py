"""The quantize and dequantize layers, for integer types."""

import numpy as np

from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.replay.kernel import Layer, ReplayError, kernel


def _broadcast_scale(layer: Layer, x: Array, scale: Array, zero: Array | None) -> Array:
    if np.any(scale <= 0) or (zero is not None and zero.any()):
        raise ReplayError("its scale must be positive, and its zero point zero")
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim == 1:
        return scale.reshape([-1 if axis == layer.axis else 1 for axis in range(x.ndim)])
    for axis, (size, blocks) in enumerate(zip(x.shape, scale.shape, strict=True)):
        scale = np.repeat(scale, size // blocks, axis)
    return scale


@kernel("QUANTIZE", "IQuantizeLayer")
def quantize(layer: Layer, x: Array, scale: Array, zero: Array | None = None) -> Array:
    dtype = dtypes.from_tensorrt(layer.get_output(0).dtype)
    if not dtypes.is_integer(dtype):
        raise ReplayError(f"quantizing to {dtype.name} cannot be replayed")
    levels: Array = np.rint(x / _broadcast_scale(layer, x, scale, zero))
    return levels.clip(*dtypes.integer_range(dtype))


@kernel("DEQUANTIZE", "IDequantizeLayer", "element")
def dequantize(layer: Layer, x: Array, scale: Array, zero: Array | None = None) -> Array:
    return x.astype(np.float32) * _broadcast_scale(layer, x, scale, zero)
