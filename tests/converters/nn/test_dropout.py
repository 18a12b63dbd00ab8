import numpy as np

from tests.support.graphs import Graph, single
from tests.support.harness import check, refusal


def test_nothing_is_dropped_in_inference_or_at_ratio_zero():
    g = Graph()
    x = g.input((2, 3), (4, 3))
    inference = g.op("Dropout", x, g.input(np.float32(0.4)), np.False_, outputs=2)
    check(*g.finish(*inference, g.op("Dropout", x, 0.0, g.input(np.True_))), exact=True)


def test_the_ratio_as_an_attribute():
    check(*single("Dropout", (2, 3), ratio=0.3, opset=7), exact=True)


def test_training_is_refused():
    assert "at random" in refusal(*single("Dropout", (2, 3), 0.5, np.True_))
