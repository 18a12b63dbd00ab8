"""onnxruntime has no kernels for these on a CPU, so their meanings are compared with NumPy too."""

import math

import numpy as np
import pytest

from tests.support.definitions import check_both
from tests.support.graphs import Graph, single
from tests.support.harness import refusal
from tests.support.quantized import MICROSOFT


def normalized(x, gamma, beta, groups, silu):
    """With the channels last."""
    parts = x.astype(float).reshape(len(x), -1, groups, x.shape[-1] // groups)
    parts = parts - parts.mean((1, 3), keepdims=True)
    y = (parts / np.sqrt(parts.var((1, 3), keepdims=True) + 0.01)).reshape(x.shape) * gamma + beta
    return y / (1 + np.exp(-y)) if silu else y


@pytest.mark.parametrize(
    ("last", "silu", "groups", "dtype"),
    [(1, 1, 4, np.float16), (1, 0, 3, np.float32), (0, 1, 1, np.float32)],
)
def test_group_norm(last, silu, groups, dtype):
    g = Graph(14)
    gamma, beta, axis = g.data(12), g.data(12), -1 if last else 1
    shapes = [(1, 4, 5, 12), (2, 3, 6, 12)] if last else [(1, 12, 4, 5), (2, 12, 3, 6)]
    attributes = {"activation": silu, "groups": groups, "channels_last": last, "epsilon": 0.01}
    y = g.op("GroupNorm", g.input(*shapes, dtype=dtype), gamma, beta, **attributes, **MICROSOFT)

    def definition(x):
        return np.moveaxis(
            normalized(np.moveaxis(x, axis, -1), gamma, beta, groups, silu), -1, axis
        )

    check_both(g, y, definition)


@pytest.mark.parametrize(("sides", "has_bias"), [((3, 5), True), ((1, 1), False), ((), True)])
def test_skip_group_norm_and_its_sum(sides, has_bias):
    g = Graph(17)
    gamma, beta, bias = g.data(8), g.data(8), g.data(8) * has_bias
    x, skip = (g.input((1, *each, 8), (2, *each, 8)) for each in ((3, 5), sides))
    inputs = x, gamma, beta, skip, *[bias] * has_bias
    attributes = {"activation": 1, "groups": 2, "epsilon": 0.01, **MICROSOFT}
    both = g.op("Concat", *g.op("SkipGroupNorm", *inputs, outputs=2, **attributes), axis=3)

    def definition(x, skip):
        total = x + skip.reshape(len(x), *(sides or (1, 1)), 8) + bias
        return np.concatenate([normalized(total, gamma, beta, 2, True), total], 3)

    check_both(g, both, definition)


def test_a_gated_feed_forward():
    g = Graph(14)
    inner, outer = g.data(12), g.data(6)
    x, skip = (g.input((1, 5, size), (2, 3, size)) for size in (12, 6))
    y = g.op("BiasAdd", g.op("BiasSplitGelu", x, inner, **MICROSOFT), outer, skip, **MICROSOFT)

    def definition(x, skip):
        left, right = np.split(x + inner, 2, 2)
        return left * right * (1 + np.vectorize(math.erf)(right / 2**0.5)) / 2 + outer + skip

    check_both(g, y, definition)


@pytest.mark.parametrize("fed", [False, True])
def test_nhwc_conv(fed):
    g = Graph(14)
    x, weights, bias = g.input((1, 6, 7, 4), (2, 5, 9, 4)), g.data((6, 3, 2, 2)), g.data(6)
    window = {"group": 2, "pads": [1, 0, 0, 2], "strides": [2, 1], "dilations": [1, 2]}
    y = g.op("NhwcConv", x, g.operand(weights, fed), bias, **window, **MICROSOFT)

    def definition(x, *_):
        padded = np.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)])
        patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ..., ::2]
        pairs = zip(np.split(patches, 2, 3), np.split(weights, 2), strict=True)
        return np.concatenate([np.einsum("nhwcij,mijc->nhwm", *pair) for pair in pairs], 3) + bias

    check_both(g, y, definition)


@pytest.mark.parametrize(
    ("op", "sizes", "attributes", "message"),
    [
        ("GroupNorm", [5, 5], {"activation": 2, "groups": 1}, "activation 2 is not one of"),
        ("GroupNorm", [5, 5], {"activation": 0, "groups": 2}, "do not split into 2 groups"),
        ("GroupNorm", [5, 4], {"activation": 0, "groups": 1}, "the input 'beta' has the shape"),
        ("BiasSplitGelu", [5], {}, "5 channels cannot be halved"),
    ],
)
def test_refusals(op, sizes, attributes, message):
    vectors = (np.ones(size, np.float32) for size in sizes)
    assert message in refusal(*single(op, (1, 2, 3, 5), *vectors, **attributes, **MICROSOFT))
