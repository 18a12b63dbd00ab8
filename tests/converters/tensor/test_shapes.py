import numpy as np
import pytest
from onnx import numpy_helper

from tests.support.graphs import Graph
from tests.support.harness import check, layer_kinds, refusal


@pytest.mark.parametrize("shapes", [[(2, 3, 4)], [(2, 3, 4), (5, 3, 1)]])
def test_shape_and_size_as_outputs(shapes):
    g = Graph()
    x = g.input(*shapes)
    check(
        *g.finish(g.op("Shape", x), g.op("Shape", x, start=-2, end=9), g.op("Size", x)), exact=True
    )


@pytest.mark.parametrize("value", [np.float32(1.5), np.int64(-7), np.bool_(True), np.uint8(200)])
def test_constant_of_a_dynamic_shape(value):
    g = Graph()
    shape = g.op("Shape", g.input((2, 3), (4, 1)))
    check(
        *g.finish(g.op("ConstantOfShape", shape, value=numpy_helper.from_array(np.array([value])))),
        exact=True,
    )


def test_a_large_constant_is_stored_once():
    g = Graph()
    lowered = check(*g.finish(g.op("Add", g.input((1,)), g.op("ConstantOfShape", [1000, 1000]))))
    assert len(lowered.build()) < 200_000


def test_a_terabyte_is_refused():
    g = Graph()
    assert "too large" in refusal(*g.finish(g.op("ConstantOfShape", [8192, 8192, 4096])))


@pytest.mark.parametrize(("start", "delta"), [(0, 1), (1, 2), (9, -2)])
@pytest.mark.parametrize("to", [1, 6, 7])
def test_range_up_to_a_dynamic_size(start, delta, to):
    g = Graph()
    bounds = start, g.op("Size", g.input((4,), (7,))), delta
    check(*g.finish(g.op("Range", *(g.op("Cast", bound, to=to) for bound in bounds))), exact=True)


def test_the_expand_idiom_of_pytorch_folds():
    g = Graph()
    x = g.input((2, 1), (5, 1))
    shape = g.op("Concat", g.op("Shape", x, end=1), [-1], axis=0)
    shape = g.op("Where", g.op("Equal", shape, [-1, -1]), [1, 3], shape)
    assert "SELECT" not in layer_kinds(check(*g.finish(g.op("Expand", x, shape)), exact=True))


@pytest.mark.parametrize(
    "attribute", [{"value_int": 3}, {"value_floats": [1.5, -2.0]}, {"value_ints": [1, 2]}]
)
def test_constant_as_an_output(attribute):
    g = Graph()
    check(*g.finish(g.op("Constant", **attribute), g.op("Neg", g.input((2,)))), exact=True)
