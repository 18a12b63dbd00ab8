import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, refusal
from tests.support.numbers import SPECIALS

EXACT = ["Abs", "Neg", "Sign", "Ceil", "Floor", "Round"]
SMOOTH = ["Sqrt", "Exp", "Log", "Erf", "Reciprocal", "Sin", "Cos", "Tan", "Sinh", "Cosh"]
INVERSE = ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions(dtype):
    g = Graph()
    x = g.input((3, 7), (5, 7), dtype=dtype)
    check(*g.finish(*(g.op(op, x) for op in (*EXACT, *SMOOTH, *INVERSE))))


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(dtype):
    g = Graph()
    x = g.input(SPECIALS.astype(dtype))
    signs = [(0, 0), (0, 1), (1, 0), (1, 1)]
    infinities = [g.op("IsInf", x, detect_negative=n, detect_positive=p) for n, p in signs]
    check(*g.finish(*infinities, *(g.op(op, x) for op in ("IsNaN", "Round", "Erf", "Exp"))))


@pytest.mark.parametrize(("op", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_small_arguments_keep_their_digits(op, function):
    g = Graph(29)
    sizes = np.geomspace(1e-20, 0.9, 400, dtype=np.float32)
    small = np.concatenate([sizes, -sizes])
    x = g.input(small)
    ratio = g.op("Div", g.op(op, x), x)
    with np.errstate(all="ignore"):
        expected = [function(small) / small, function(SPECIALS)]
    check(*g.finish(ratio, g.op(op, g.input(SPECIALS))), expected=[expected])


def test_log1p_of_float64_is_refused():
    assert "values near -1" in refusal(*single("Log1p", np.ones(3), opset=29))
