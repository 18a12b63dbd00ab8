"""Tensors made from nothing but sizes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.movement.slice import expand
from onnx2trt_layers.limits import MAX_GROWN_ELEMENTS
from onnx2trt_layers.network import Network, Size, Value, dtypes
from onnx2trt_layers.network.axes import check_volume


def full(net: Network, shape: Sequence[Size], number: float, dtype: DTypeLike) -> Value:
    return expand(net.constant(number, dtype), shape)


def arange(net: Network, count: Size, dtype: DTypeLike = np.int64) -> Value:
    """0, 1, ..., count - 1."""
    if isinstance(count, int) and count <= MAX_GROWN_ELEMENTS:
        return net.constant(np.arange(count), dtype)
    check_volume([count])
    inputs = {
        0: net.sizes.vector([count]),
        1: net.constant(0, np.int64),
        2: net.constant([1], np.int64),
    }
    linspace = net.trt.FillOperation.LINSPACE
    counted = net.add(
        "fill", (1,), linspace, net.trt.int64, dtype=dtypes.INT64, shape=[count], inputs=inputs
    )
    counted.extent = 0, count - 1
    return cast(counted, dtype)
