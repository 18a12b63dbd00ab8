"""The quantize and dequantize layers."""

import ml_dtypes
import numpy as np

from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.replay.kernel import Layer, ReplayError, kernel


def _broadcast_scale(layer: Layer, x: Array, scale: Array, zero: Array | None) -> Array:
    is_blocked = scale.ndim > 1 and scale.size > 1
    if (np.any(scale <= 0) and not is_blocked) or (zero is not None and zero.any()):
        raise ReplayError("its scale must be positive, and its zero point zero")
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim == 1:
        return scale.reshape([-1 if axis == layer.axis else 1 for axis in range(x.ndim)])
    for axis, (size, blocks) in enumerate(zip(x.shape, scale.shape, strict=True)):
        scale = scale if size == blocks else np.repeat(scale, size // blocks, axis)
    return scale


@kernel("QUANTIZE", "IQuantizeLayer")
def quantize(layer: Layer, x: Array, scale: Array, zero: Array | None = None) -> Array:
    dtype = dtypes.from_tensorrt(layer.get_output(0).dtype)
    levels: Array = x / _broadcast_scale(layer, x, scale, zero)
    if dtypes.is_integer(dtype):
        return np.asarray(np.rint(levels).clip(*dtypes.integer_range(dtype)))
    largest = float(ml_dtypes.finfo(dtype).max)
    return levels.clip(-largest, largest)


@kernel("DEQUANTIZE", "IDequantizeLayer")
def dequantize(layer: Layer, x: Array, scale: Array, zero: Array | None = None) -> Array:
    return x.astype(np.float32) * _broadcast_scale(layer, x, scale, zero)
