import numpy as np
import pytest

from tests.support.graphs import BF16, Graph, single
from tests.support.harness import check, refusal


@pytest.mark.parametrize(
    "shapes", [[(1, 1)], [(2, 2)], [(2, 3, 3, 3), (1, 4, 3, 3)], [(5, 9, 9)]], ids=str
)
def test_det(shapes):
    g = Graph()
    check(*g.finish(g.op("Det", g.input(*shapes))))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_zero_pivots_and_ties(dtype):
    matrices = [
        [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
        [[0, 2, 0], [4, 0, 0], [0, 0, 1]],
        [[0, 1, 2], [0, 3, 4], [0, 5, 6]],
        [[1, 1, 1], [-1, 1, 1], [1, -1, 1]],
    ]
    expected = np.array([1, -8, 0, 4], dtype)
    check(*single("Det", np.array(matrices, dtype), opset=22), expected=[[expected]])


def test_large_matrices_are_refused():
    assert "up to 32 are supported" in refusal(*single("Det", (33, 33)))


def inverse(g, x):
    return g.finish(g.op("Inverse", x, domain="com.microsoft"))


@pytest.mark.parametrize(("order", "dtype"), [(1, np.float32), (3, np.float16), (7, np.float32)])
def test_inverses_that_need_pivots(order, dtype):
    g = Graph()
    shuffled = np.roll(np.eye(order), 1, 0)
    noise = (g.data((n, 2, order, order)) * (1 - np.eye(order)) / 8 for n in (1, 3))
    model, feeds = inverse(g, g.input(*((shuffled + each).astype(dtype) for each in noise)))
    expected = [[np.linalg.inv(feed["x0"].astype(float)).astype(dtype)] for feed in feeds]
    check(model, feeds, expected=expected)
    check(model, feeds, build=False)


def test_only_a_constant_matrix_may_be_large():
    g = Graph()
    matrix = g.data((40, 40)) + 20 * np.eye(40, dtype=np.float32)
    check(*g.finish(g.op("Add", g.input((40,)), g.op("Inverse", matrix, domain="com.microsoft"))))
    g = Graph()
    assert "up to 32 are supported" in refusal(*inverse(g, g.input(matrix)))
