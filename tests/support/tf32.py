"""Simulates a network with the operands of its products cut to TF32, as a GPU may cut them."""

from dataclasses import replace

import numpy as np
import pytest

from onnx2trt_layers.replay.kernel import kernels


def _cut(array):
    if array is None or array.dtype != np.float32:
        return array
    return (np.ascontiguousarray(array).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


class _WithCutKernel:
    def __init__(self, layer):
        self._layer = layer

    def __getattr__(self, name):
        return getattr(self._layer, name)

    def read(self, attribute):
        weights = self._layer.read(attribute)
        return _cut(weights) if attribute == "kernel" else weights


def replay_in_tf32(lowered, feeds):
    def cutting(function):
        return lambda layer, *arrays: function(
            _WithCutKernel(layer), *map(_cut, arrays[:2]), *arrays[2:]
        )

    with pytest.MonkeyPatch.context() as patch:
        for kind in ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION"):
            kernel = kernels()[kind]
            patch.setitem(kernels(), kind, replace(kernel, function=cutting(kernel.function)))
        return lowered.replay(feeds)
