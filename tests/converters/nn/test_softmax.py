import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, layer_kinds, layers_of


@pytest.mark.parametrize(("opset", "dtype"), [(11, np.float32), *((13, d) for d in FLOATS)])
def test_every_axis(opset, dtype):
    g = Graph(opset)
    x = g.input((2, 3, 4), (3, 5, 2), dtype=dtype)
    ops = ("Softmax", "LogSoftmax", "Hardmax")
    check(*g.finish(*(g.op(op, x, axis=axis) for op in ops for axis in (None, 0, -2))))


def test_the_last_axis_of_an_old_opset_is_one_layer():
    lowered = check(*single("Softmax", (2, 3, 4), axis=2, opset=11))
    assert layer_kinds(lowered) == ["SOFTMAX"]
    assert layers_of(lowered, "SOFTMAX")[0].axes == 0b100


def test_far_apart_values_and_ties():
    g = Graph()
    x = g.input(np.array([-500, 300, 0, 300], np.float32))
    check(*g.finish(*(g.op(op, x) for op in ("Softmax", "LogSoftmax", "Hardmax"))))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_expand(reduction):
    g = Graph()
    scores = g.input((2, 5, 3), (4, 5, 3))
    labels = g.input(*(g.random.integers(0, 5, (n, 3)) for n in (2, 4)))
    operands = scores, labels, np.abs(g.data(5))
    ops = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    check(*g.finish(*(g.op(op, *operands, reduction=reduction, ignore_index=2) for op in ops)))


def test_a_confident_prediction_keeps_its_small_loss():
    g = Graph()
    log_probability = g.op("LogSoftmax", g.input(np.float32([[20, 0]])))
    scaled = g.op("Mul", log_probability, np.float32([np.exp(20), 0]))
    check(*g.finish(scaled), expected=[[np.float32([[-1, 0]])]])
