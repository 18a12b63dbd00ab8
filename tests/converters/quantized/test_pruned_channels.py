"""A channel of zeros gets the scale 0 from quantizers that take its largest magnitude."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import check, refusal
from tests.support.quantized import NATIVE, notes, scales, through


def pruned(g, shape, axis, dead=1, dtype=np.int8, stored=False, block_size=0):
    """Dequantized weights. Stored codes are not zero where their scale is."""
    weights, others = g.data(shape), tuple(i for i in range(len(shape)) if i != axis)
    weights.swapaxes(0, axis)[dead] = 0
    along = {"axis": axis}
    if block_size:
        along = {"axis": 0, "block_size": block_size}
        peaks = np.abs(weights).reshape(-1, block_size, shape[1]).max(1)
    else:
        peaks = np.abs(weights).max(others)
    parameters = peaks / np.float32(ml_dtypes.iinfo(dtype).max), np.zeros(peaks.shape, dtype)
    if stored:
        return g.op("DequantizeLinear", g.data(shape, dtype), *parameters, **along)
    codes = g.op("QuantizeLinear", weights, *parameters, **along)
    return g.op("DequantizeLinear", codes, *parameters, **along)


@pytest.mark.parametrize(("dead", "stored"), [(1, False), (1, True), (slice(None), False)])
def test_conv(dead, stored):
    g = Graph()
    x = through(g, g.input((1, 4, 6, 5)), 0.03, np.int8(0))
    y = g.op("Conv", x, pruned(g, (4, 4, 3, 3), 0, dead, stored=stored), g.data(4), pads=[1] * 4)
    check(*g.finish(y))


def test_a_pruned_channel_does_not_cost_the_int8_layer():
    g = Graph()
    x = through(g, g.input((3, 32)), 0.03, np.int8(0))
    y = g.op("MatMul", x, pruned(g, (32, 16), 1))
    assert "natively" in notes(check(*g.finish(y), settings=NATIVE))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("dtype", "block_size"), [(np.int8, 0), (ml_dtypes.int4, 32)])
def test_weights_alone_in_a_product_of_halves(dtype, block_size, stored):
    g = Graph()
    weights = pruned(g, (128, 64), 1, dtype=dtype, stored=stored, block_size=block_size)
    y = g.op("MatMul", g.input((2, 128), dtype=np.float16), g.op("Cast", weights, to=10))
    check(*g.finish(y))


@pytest.mark.parametrize("fed", [False, True])
def test_activations_saturate_as_in_onnxruntime(fed):
    g = Graph()
    x, scale = g.data((2, 3, 4)), scales(g, 3) * np.float32([1, 0, 1])
    x[0, 1] = 0
    parameters = g.operand(scale, fed), np.uint8([3, 100, 128])
    codes = g.op("QuantizeLinear", g.input(x), *parameters)
    check(*g.finish(codes, g.op("DequantizeLinear", codes, *parameters)), exact=True)


def test_fp8_would_be_nan_and_is_refused():
    zero = np.zeros(2, ml_dtypes.float8_e4m3fn)
    assert "the scale is zero" in refusal(*single("QuantizeLinear", (3, 2), [0.0, 1.0], zero))
