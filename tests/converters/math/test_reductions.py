import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, for_all, layer_kinds, layers_of, refusal
from tests.support.numbers import INTEGERS, edge_integers

NAMES = ["Sum", "Mean", "Prod", "Min", "Max", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@st.composite
def reductions(draw):
    g = Graph(draw(st.sampled_from([11, 18, 21])), draw(st.integers(0, 99)))
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    shapes = [shape, *[[n + 1 for n in shape]] * draw(st.booleans())]
    x = g.input(*map(tuple, shapes), dtype=draw(st.sampled_from(FLOATS[: 2 + (g.opset > 13)])))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), unique=True))
    axes = [axis - len(shape) * draw(st.booleans()) for axis in axes]
    settings = {"keepdims": draw(st.integers(0, 1))}
    if g.opset < 18:
        operands, settings["axes"] = [], axes or None
    else:
        operands, settings["noop_with_empty_axes"] = [axes], draw(st.integers(0, 1))
    return g.finish(*(g.op(f"Reduce{name}", x, *operands, **settings) for name in NAMES))


@for_all(reductions(), 10)
def test_any_attributes(case):
    check(*case)


def test_a_mean_is_one_layer():
    lowered = check(*single("ReduceMean", (2, 3, 4, 5), [-1, 1], keepdims=0))
    assert layer_kinds(lowered) == ["REDUCE"]
    (layer,) = layers_of(lowered, "REDUCE")
    assert (layer.op.name, layer.axes, layer.keep_dims) == ("AVG", 0b1010, False)


@pytest.mark.parametrize("dtype", [*INTEGERS[:2], *INTEGERS[4:], bool])
def test_integers_are_exact(dtype):
    g = Graph()
    a = g.data((8, 2), bool) if dtype is bool else edge_integers(g, dtype, 17).reshape(8, 3)
    x = g.input(a)
    functions = {"Min": np.minimum, "Max": np.maximum}
    if a.itemsize >= 4:
        functions |= {"Sum": np.add, "Prod": np.multiply}
    outputs = [g.op(f"Reduce{name}", x, [1], keepdims=0) for name in functions]
    check(*g.finish(*outputs), expected=[[f.reduce(a, 1, dtype) for f in functions.values()]])


def test_integer_means_and_norms_truncate():
    g = Graph()
    x = g.input(g.data((6, 5), np.int8).astype(np.int32))
    check(*g.finish(*(g.op(f"Reduce{name}", x, [1]) for name in ("Mean", "L1", "L2", "SumSquare"))))


@pytest.mark.parametrize("shapes", [[(2, 0, 3)], [(2, 0, 3), (2, 4, 3)]])
def test_an_empty_set(shapes):
    g = Graph()
    x = g.input(*shapes)
    check(*g.finish(*(g.op(f"Reduce{name}", x, [1]) for name in NAMES if name != "Mean")))


def test_log_sum_exp_does_not_overflow():
    x = np.array([[900, 901], [-900, -902], [-np.inf, -np.inf], [np.inf, 1]], np.float32)
    check(*single("ReduceLogSumExp", x, [1], keepdims=0), expected=[[np.logaddexp(*x.T)]])


def test_halves_are_summed_in_float32():
    g = Graph()
    x = g.input((g.data((2, 3000)) * 50 + 400).astype(np.float16))
    check(*g.finish(g.op("ReduceMean", x, [1]), g.op("ReduceL2", x, [1])))


def test_constants_fold():
    g = Graph()
    data = np.abs(g.data((3, 4)))
    folded = g.op("Sum", *(g.op(f"Reduce{name}", data, [0]) for name in NAMES))
    assert layer_kinds(check(*g.finish(g.op("Add", g.input((2, 4)), folded)))) == ["ELEMENTWISE"]


def test_an_axis_out_of_range_is_refused():
    assert "axis 2 is out of range" in refusal(*single("ReduceSum", (2, 3), [2]))
