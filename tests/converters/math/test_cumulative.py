import itertools

import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, layer_kinds, refusal


def running(function, array, axis, exclusive, reverse):
    items = np.moveaxis(array, axis, 0)[:: -1 if reverse else 1]
    wide = np.float32 if array.dtype in FLOATS else array.dtype
    items = np.insert(items.astype(wide), 0, function.identity, 0)
    totals = function.accumulate(items, 0, wide)[slice(-1) if exclusive else slice(1, None)]
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis).astype(array.dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "uint32", "int64"])
def test_any_attributes(dtype):
    g = Graph(26)
    a = g.data((3, 9, 2), dtype)
    x = g.input(a)
    expected = {
        g.op(op, x, axis, exclusive=exclusive, reverse=reverse): (
            running(function, a, axis, exclusive, reverse)
        )
        for op, function in (("CumSum", np.add), ("CumProd", np.multiply))
        for axis, (exclusive, reverse) in zip(
            (1, -2, 0, 1), itertools.product((0, 1), repeat=2), strict=True
        )
    }
    check(*g.finish(*expected), expected=[list(expected.values())])


def test_a_dynamic_axis():
    g = Graph(29)
    arrays = [g.data(shape) for shape in ((2, 1), (1, 21))]
    x = g.input(*arrays)
    outputs = g.op("CumSum", x, 1), g.op("CumProd", x, 1), g.op("LogCumSumExp", x, axis=1)
    functions = np.add, np.multiply, np.logaddexp
    check(*g.finish(*outputs), expected=[[f.accumulate(a, 1) for f in functions] for a in arrays])


def test_a_sum_is_one_layer_or_folds():
    assert layer_kinds(check(*single("CumSum", (7,), 0))) == ["CUMULATIVE"]
    g = Graph()
    total = g.op("Add", g.input((7,)), g.op("CumSum", g.data(7), 0, exclusive=1))
    assert layer_kinds(check(*g.finish(total))) == ["ELEMENTWISE"]


def test_log_sums_of_far_apart_values():
    a = np.float32([[-np.inf, -np.inf, -900, 0, 900], [1, np.inf, np.inf, np.nan, 2]])
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(a, 1)
    check(*single("LogCumSumExp", a, axis=1, opset=29), expected=[[expected]])


def test_two_axes_are_refused():
    assert "must have one element" in refusal(*single("CumSum", (2, 3), [0, 1]))
