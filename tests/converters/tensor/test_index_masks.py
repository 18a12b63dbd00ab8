import numpy as np
import pytest

from tests.support.graphs import BF16, Graph, single
from tests.support.harness import check, refusal

TYPES = [np.float32, np.float16, BF16, np.int64, np.uint8, np.bool_]


@pytest.mark.parametrize(("axis", "fed"), [(-1, False), (0, True), (1, False)])
def test_one_hot_wraps_negatives_and_ignores_the_rest(axis, fed):
    g = Graph()
    indices = g.input(np.array([[0, -1, 4], [-4, -5, 2]]), np.array([[3, 9, -2]]))
    depth, values = g.operand(np.int64(4), fed), g.operand(np.float32([-2, 5]), fed)
    check(*g.finish(g.op("OneHot", indices, depth, values, axis=axis)), exact=True)


def test_one_hot_truncates_floats():
    case = single("OneHot", np.float32([1.9, 0.2]), np.float32([3.7]), np.int32([0, 7]))
    check(*case, expected=[[np.int32([[0, 7, 0], [7, 0, 0]])]])


@pytest.mark.parametrize("dtype", TYPES)
def test_triangles(dtype):
    g = Graph()
    x = g.input((2, 4, 5), (1, 6, 3), dtype=dtype)
    k = g.input(np.int64(-1), np.int64(2))
    model, feeds = g.finish(g.op("Trilu", x), g.op("Trilu", x, k, upper=0))
    expected = [[np.triu(feed[x]), np.tril(feed[x], feed[k])] for feed in feeds]
    check(model, feeds, expected=expected, exact=True)


def test_eye_like():
    g = Graph()
    x = g.input((3, 5), (4, 2))
    check(*g.finish(g.op("EyeLike", x, k=1), g.op("EyeLike", x, k=-2, dtype=7)), exact=True)


@pytest.mark.parametrize(("time_axis", "dtype"), [(0, np.float32), (1, np.bool_)])
def test_reverse_sequence(time_axis, dtype):
    g = Graph()
    shapes = [(4, 3, 2), (5, 2, 2)] if time_axis == 0 else [(3, 4), (2, 5)]
    operands = g.input(*shapes, dtype=dtype), g.input(np.array([4, 0, 2]), np.array([1, 5]))
    y = g.op("ReverseSequence", *operands, time_axis=time_axis, batch_axis=1 - time_axis)
    check(*g.finish(y), exact=True)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("OneHot", np.array([1]), 0, [0.0, 1.0]), "depth must be positive"),
        (single("Trilu", (3,)), "rank 2 or more"),
        (single("ReverseSequence", (3, 2), [1, 1, 1]), "3 entries for a batch of 2"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)
