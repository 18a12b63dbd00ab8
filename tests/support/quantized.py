"""Builds small quantized models."""

import numpy as np
from hypothesis import strategies as st

from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.quantization.native_layers import int8_convolution
from tests.support.harness import target

EXACT, NATIVE = (
    Settings(forms={"quantization": "exact"}),
    Settings(forms={"quantization": "native"}),
)
MICROSOFT = {"domain": "com.microsoft"}
EIGHT_BITS = st.sampled_from([np.uint8, np.int8])


def builds_int8_convolutions():
    return target.has(int8_convolution)


def scales(g, shape=(), around=0.02):
    return np.asarray(around * g.random.uniform(0.5, 1.5, shape), np.float32)


def middle(dtype, shift=0):
    """The zero point that makes a type symmetric, moved by `shift`."""
    return np.asarray((128 if dtype == np.uint8 else 0) + shift, dtype)


def through(g, x, scale, zero):
    """`x` quantized and dequantized again."""
    scale = np.float32(scale)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, zero), scale, zero)


def dequantized_weights(g, shape, axis=None):
    """Symmetric int8 weights with one scale, or with one for each index of `axis`."""
    scale = scales(g, () if axis is None else shape[axis], 0.002)
    zero = np.zeros(scale.shape, np.int8)
    return g.op("DequantizeLinear", g.data(shape, np.int8), scale, zero, axis=axis or 0)


def notes(lowered):
    return " ".join(lowered.net.notes)
