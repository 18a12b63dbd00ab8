import numpy as np
import pytest
from onnx import TensorProto

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, layer_kinds, refusal
from tests.support.numbers import INTEGERS, SPECIALS, edge_integers


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_broadcast(dtype):
    g = Graph()
    a, b = g.input((2, 1, 4), (3, 1, 4), dtype=dtype), g.input((5, 1), dtype=dtype)
    c = g.data((4,), dtype)
    pairs = [g.op(op, *pair) for op in ("Add", "Sub", "Mul", "Div") for pair in ((a, b), (c, a))]
    check(*g.finish(*pairs, *(g.op(op, a, b, c) for op in ("Sum", "Mean", "Min", "Max"))))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("fed", [True, False])
def test_integers_wrap_around(dtype, fed):
    g = Graph()
    a, b = edge_integers(g, dtype)[:, None], edge_integers(g, dtype)
    b = b[(b != 0) & (b != -1)]  # The lowest number over -1 traps.
    x, y = g.input(a), g.operand(b, fed)
    expected = {
        g.op("Add", x, y): a + b,
        g.op("Sub", x, y): a - b,
        g.op("Mul", x, y): a * b,
        g.op("Div", x, y): (a - np.fmod(a, b)) // b,
        g.op("Mod", x, y): a % b,
        g.op("Mod", x, y, fmod=1): np.fmod(a, b),
        g.op("Min", x, y): np.minimum(a, b),
        g.op("Max", x, y): np.maximum(a, b),
        g.op("Max", g.op("Mul", x, x), y): np.maximum(a * a, b),
        g.op("Abs", x): np.abs(a),
        g.op("Sign", x): np.sign(a),
    }
    check(*g.finish(*expected), expected=[list(expected.values())])


def test_uint8_in_the_middle_of_a_graph():
    g = Graph()
    x = g.input(g.random.random((3, 5), np.float32))
    pixels = g.op("Cast", g.op("Mul", x, 80.0), to=TensorProto.UINT8)
    check(*g.finish(g.op("Mul", pixels, np.uint8(3))))


def test_the_mean_of_large_halves_does_not_overflow():
    large = np.full(3, 60000, np.float16)
    check(*single("Mean", large, large, large), expected=[[large]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fed", [True, False])
def test_float_remainders_are_exact(dtype, fed):
    g = Graph(28)
    scale = 1e3 if dtype == np.float16 else 1e30
    a = np.concatenate([SPECIALS, g.data(9) * 9, g.data(9) * scale]).astype(dtype)[:, None]
    b = np.concatenate([SPECIALS, [0.1, -0.3, 1 / scale], g.data(5)]).astype(dtype)
    x, y = g.input(a), g.operand(b, fed)
    with np.errstate(all="ignore"):
        wide = a.astype(np.float32), b.astype(np.float32)
        expected = [function(*wide).astype(dtype) for function in (np.mod, np.fmod)]
    check(*g.finish(g.op("Mod", x, y), g.op("Mod", x, y, fmod=1)), expected=[expected], exact=True)


def test_the_remainder_by_a_power_of_two_is_short():
    x = np.concatenate([SPECIALS, Graph().data(20) * 1000])
    assert len(layer_kinds(check(*single("Mod", x, 2.0, fmod=1), exact=True))) < 10


@pytest.mark.parametrize(
    ("exponent", "kinds"),
    [(2.0, ["ELEMENTWISE"]), (3.0, ["ELEMENTWISE"] * 2), (0.5, ["UNARY"]), (-0.5, ["UNARY"] * 2)],
)
def test_simple_exponents_need_no_power(exponent, kinds):
    assert layer_kinds(check(*single("Pow", (3, 5), exponent))) == kinds


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_powers(dtype):
    g = Graph()
    x = g.input((2, 4), (3, 4), dtype=dtype)
    exponents = [
        g.input(np.array([-2, 0, 3, 5])),
        g.input(np.array([0.3, -1.5, 2, 3], np.float32)),
        np.array(1.7, dtype),
        np.array([[[2]]], dtype),
        np.array(-1, dtype),
    ]
    check(*g.finish(*(g.op("Pow", x, exponent) for exponent in exponents)))


@pytest.mark.parametrize(("dtype", "most"), [("int32", 19), ("int64", 39)])
def test_integer_powers_are_exact(dtype, most):
    g = Graph()
    base, exponents = np.arange(-3, 4, dtype=dtype)[:, None], np.arange(most + 1, dtype=dtype)
    x, units = g.input(base), g.input(np.array([[-1], [1]], dtype))
    far = np.array([-3, -2, 64, 1001])
    expected = {
        g.op("Pow", x, g.input(exponents)): base**exponents,
        g.op("Pow", x, g.input(exponents.astype(np.float32))): base**exponents,
        g.op("Pow", x, most): base**most,
        g.op("Pow", x, 0): base**0,
        g.op("Pow", units, g.input(far)): np.array([[-1, 1, 1, -1], [1] * 4], dtype),
        g.op("Pow", g.input(np.array([2, -5], dtype)), -1): np.zeros(2, dtype),
        g.op("Pow", g.input(np.array([8, 9, 49, 1], dtype)), 0.5): np.array([2, 3, 7, 1], dtype),
    }
    check(*g.finish(*expected), expected=[list(expected.values())])


def test_arithmetic_on_sizes_stays_a_shape():
    g = Graph()
    x = g.input((5,), (7,))
    size = g.op("Mod", g.op("Pow", g.op("Shape", x), [2]), [11])
    check(*g.finish(g.op("Expand", g.op("ReduceSum", x), size)))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("Add", (2, 3), np.ones(4, np.float32)), "do not broadcast"),
        (single("Add", (2, 3), 1), "must have one type"),
        (single("Mod", (2, 3), 1.0, fmod=2), "fmod must be 0 or 1"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)
