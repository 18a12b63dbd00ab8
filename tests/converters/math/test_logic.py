import numpy as np
import pytest

from tests.support.graphs import Graph
from tests.support.harness import FLOATS, check
from tests.support.numbers import INTEGERS, SPECIALS, edge_integers

COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
}


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_comparisons_and_where(dtype):
    g = Graph()
    a = SPECIALS.astype(dtype) if dtype in FLOATS else edge_integers(g, dtype)
    x, y = g.input(a[:, None]), g.input(a)
    with np.errstate(invalid="ignore"):
        expected = {g.op(op, x, y): f(a[:, None], a) for op, f in COMPARISONS.items()}
        expected[g.op("Where", g.op("Less", x, a), x, y)] = np.where(a[:, None] < a, a[:, None], a)
    check(*g.finish(*expected), expected=[list(expected.values())], exact=True)


def test_booleans():
    g = Graph()
    a, b, c = g.data((6, 1), bool), g.data(5, bool), g.data((6, 5), bool)
    x, y = g.input(a), g.input(b)
    expected = {
        g.op("And", x, y): a & b,
        g.op("Or", x, c): a | c,
        g.op("Xor", x, y): a ^ b,
        g.op("Equal", x, y): a == b,
        g.op("Not", x): ~a,
        g.op("Where", x, y, c): np.where(a, b, c),
    }
    check(*g.finish(*expected), expected=[list(expected.values())])


@pytest.mark.parametrize("shapes", [[(5,)], [(5,), (7,)]])
def test_a_constant_operand_decides_or_drops_out(shapes):
    g = Graph()
    x = g.input(*shapes)
    negative = g.op("Less", x, 0.0)
    conditions = [
        g.op(op, negative, truth) for op in ("And", "Or") for truth in (np.True_, np.False_)
    ]
    check(*g.finish(*(g.op("Add", x, g.op("Where", each, 1.0, 2.0)) for each in conditions)))
