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
