import math

import numpy as np

from onnx2trt_layers.replay.chains import LARGE
from onnx2trt_layers.replay.pointwise import _erf
from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.harness import lower_for


def test_erf_is_right_to_the_last_digits_of_float32():
    sizes = np.concatenate([np.linspace(0, 6, 60_001), np.geomspace(1e-30, 1e30, 601), [np.inf]])
    x = np.float32([*sizes, *-sizes, np.nan])
    expected = np.array([math.erf(value) for value in x])
    np.testing.assert_allclose(_erf(x), expected, rtol=4e-7)


def test_a_chain_that_is_computed_in_blocks_broadcasts_and_shares_its_tensors():
    g = Graph()
    x, row, column = g.data((2, 701, 811)), g.data((811,)), g.data((2, 701, 1))
    assert x.size >= LARGE
    model = parse(
        """(float[2, 701, 811] x, float[2, 701, 1] column) => (y, b) {
            a = Add(x, row) b = Mul(a, column) m = Greater(b, a) y = Where(m, a, column) }""",
        row=row,
    )
    feeds = {"x": x, "column": column}
    outputs = lower_for(model, [feeds]).replay(feeds)
    np.testing.assert_array_equal(outputs["b"], b := (x + row) * column)
    np.testing.assert_array_equal(outputs["y"], np.where(b > x + row, x + row, column))
