import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import MOVABLE, check, for_all, refusal

positions = st.one_of(st.integers(-9, 9), st.sampled_from([2**63 - 1, -(2**63), 2**31 - 1]))


@st.composite
def slices(draw):
    g = Graph(13, draw(st.integers(0, 99)))
    shape = draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    steps = [draw(st.sampled_from([1, 1, 2, 3, -1, -2])) for _ in axes]
    starts = [draw(positions) for _ in axes]
    # onnxruntime reads a huge end with a negative step as "to the start", against the standard.
    ends = [draw(positions.filter(lambda end, step=step: step > 0 or end < 99)) for step in steps]
    shapes = [tuple(shape), *[tuple(n + 3 for n in shape)] * draw(st.booleans())]
    x, fed = g.input(*shapes, dtype=draw(st.sampled_from(MOVABLE))), draw(st.booleans())
    if fed:  # A shape range holds only 32-bit values.
        starts, ends = (np.clip(numbers, -99, 99) for numbers in (starts, ends))
    return g.finish(
        g.op("Slice", x, g.operand(starts, fed), g.operand(ends, fed), axes, g.operand(steps, fed))
    )


@for_all(slices(), 40)
def test_any_slice(case):
    check(*case, exact=True)


def test_an_axis_that_may_be_empty_is_reversed():
    g = Graph()
    y = g.op("Slice", g.input((3, 2), (0, 2)), [-1], [-(2**63)], [0], [-1])
    check(*g.finish(g.op("ReduceSum", g.op("CumSum", y, 0), [0])))


def test_slice_attributes_of_old_opsets():
    check(*single("Slice", (4, 5), opset=9, starts=[1], ends=[-1], axes=[1]), exact=True)


@pytest.mark.parametrize(
    ("opset", "operands", "attributes"),
    [
        (11, [], {"split": [1, 2, 3]}),
        (13, [[3, 0, 3]], {}),
        (13, [], {}),
        (18, [], {"num_outputs": 3}),
    ],
)
def test_split(opset, operands, attributes):
    check(
        *single("Split", (2, 6), *operands, opset=opset, axis=-1, outputs=3, **attributes),
        exact=True,
    )


def test_uneven_split_of_a_dynamic_axis():
    g = Graph()
    check(*g.finish(*g.op("Split", g.input((7, 2), (9, 2)), num_outputs=3, outputs=3)), exact=True)


def test_concat_of_dynamic_constant_and_empty_parts():
    g = Graph()
    parts = g.input((2, 1), (2, 4)), g.data((2, 3)), g.data((2, 0)), g.input((2, 2), (2, 5))
    check(*g.finish(g.op("Concat", *parts, axis=-1)), exact=True)


def test_concat_mismatch_is_refused():
    assert "differ outside axis 0" in refusal(
        *single("Concat", (2, 3), np.ones((2, 4), "f"), axis=0)
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("op", "operand"), [("Expand", [2, 1, 4]), ("Tile", [2, 3])])
def test_repeating(op, operand, fed):
    g = Graph()
    check(*g.finish(g.op(op, g.input((3, 1), (5, 1)), g.operand(operand, fed))), exact=True)


def test_expand_an_axis_that_is_sometimes_1():
    g = Graph()
    check(*g.finish(g.op("Expand", g.input((1, 2), (4, 2)), [4, 2])), exact=True)
