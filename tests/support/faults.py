"""Converters with faults planted in them, and a model to plant them in."""

import os

import numpy as np

from onnx2trt_layers import converter, layers
from onnx2trt_layers.network import Network, Value
from tests.support.graphs import Graph

#: The node of `residual_model` that goes wrong: the middle one of five alike.
MIDDLE = "LeakyRelu_7"


def residual_model(dtype=np.float32):
    """Five blocks with skip connections, for a dynamic batch."""
    g = Graph()
    x = g.input((1, 3, 5, 6), (2, 3, 5, 6), dtype=dtype, name="x")
    for _ in range(5):
        conv = g.op("Conv", x, (g.data((3, 3, 3, 3)) / 5).astype(dtype), pads=[1, 1, 1, 1])
        x = g.op("Add", x, g.op("LeakyRelu", conv, alpha=0.1))
    return g.finish(x)[0]


def _leaky(x, alpha):
    return layers.maximum(x, x * alpha)


@converter("LeakyRelu")
def wrong_slope(net: Network, x: Value, *, alpha: float) -> Value:
    return _leaky(x, alpha * 3 if net.label == MIDDLE else alpha)


@converter("LeakyRelu")
def unbuildable(net: Network, x: Value, *, alpha: float) -> Value:
    """TensorRT-RTX takes a strided and dilated deconvolution layer, and cannot build it."""
    if net.label != MIDDLE:
        return _leaky(x, alpha)
    kernel = net.weights.hold(np.ones((3, 3, 2, 2), np.float32))
    window = {"stride_nd": (2, 2), "dilation_nd": (2, 2)}
    padding = {"pre_padding": (3, 3), "post_padding": (3, 4)}
    return net.add(
        "deconvolution_nd", x, 3, (2, 2), kernel, dtype=x.dtype, shape=x.shape, **window, **padding
    )


@converter("LeakyRelu")
def crashing(net: Network, x: Value, *, alpha: float) -> Value:
    if net.label == MIDDLE:
        os.abort()
    return _leaky(x, alpha)


def plugin_file(folder, function):
    path = folder / "plugin.py"
    path.write_text(f"from {__name__} import {function.__name__}\n")
    return path
