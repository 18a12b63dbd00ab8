import math

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import MOVABLE, check, for_all, layer_kinds, layers_of, refusal


@st.composite
def regrouped(draw, shape):
    """Another shape with as many elements."""
    sizes = [1] * draw(st.integers(1, 5))
    for size in shape:
        sizes[draw(st.integers(0, len(sizes) - 1))] *= size
    return sizes


@st.composite
def shuffles(draw):
    """A chain of shuffling operators. The first axis stays first, so that it may be dynamic."""
    g = Graph(draw(st.sampled_from([7, 11, 13, 21])), draw(st.integers(0, 99)))
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    batches = draw(st.sampled_from([[2], [1, 3]]))
    y = x = g.input(*((n, *shape) for n in batches), dtype=draw(st.sampled_from(MOVABLE)))
    for op in draw(
        st.lists(
            st.sampled_from(["Transpose", "Reshape", "Flatten", "Unsqueeze", "Squeeze"]),
            min_size=1,
            max_size=4,
        )
    ):
        if op == "Transpose":
            order = draw(st.permutations(range(len(shape))))
            y, shape = g.op(op, y, perm=[0, *(i + 1 for i in order)]), [shape[i] for i in order]
        elif op == "Reshape":
            shape = draw(regrouped(shape))
            target = draw(st.sampled_from([[0, *shape], [-1, *shape], [0, -1, *shape[1:]], None]))
            if target is None:
                batch = g.op("Gather", g.op("Shape", x), [0])
                y = g.op(op, y, g.op("Concat", batch, shape, axis=0))
            else:
                y = g.op(op, y, g.operand(target, draw(st.booleans())))
        elif op == "Flatten":
            y, shape = g.op(op, y, axis=1), [math.prod(shape)]
        elif op == "Unsqueeze" or (1 in shape and len(shape) > 1):
            axis = draw(st.integers(0, len(shape))) if op == "Unsqueeze" else shape.index(1)
            shape.insert(axis, 1) if op == "Unsqueeze" else shape.pop(axis)
            y = g.op(op, y, [axis + 1]) if g.opset >= 13 else g.op(op, y, axes=[axis + 1])
    return g.finish(g.op("Identity", y))


@for_all(shuffles(), 80)
def test_any_chain(case):
    check(*case, exact=True)


@st.composite
def high_rank_transposes(draw):
    shape = draw(st.lists(st.integers(1, 3), min_size=9, max_size=12))
    g = Graph()
    x = g.input(*[(n * math.prod(shape[1:]),) for n in draw(st.sampled_from([[2], [1, 2]]))])
    moved = g.op(
        "Transpose",
        g.op("Reshape", x, [-1, *shape[1:]]),
        perm=draw(st.permutations(range(len(shape)))),
    )
    return g.finish(g.op("Reshape", moved, [-1]))


@for_all(high_rank_transposes(), 10)
def test_any_rank_above_8(case):
    check(*case, exact=True)


def test_rank_10_merges_axes():
    g = Graph()
    wide = g.op("Reshape", g.input((6, 8, 12)), [2, 3, 2, 2, 1, 2, 3, 1, 2, 2])
    moved = g.op("Transpose", wide, perm=[0, 3, 6, 4, 8, 2, 1, 5, 7, 9])
    assert (
        layer_kinds(check(*g.finish(g.op("Reshape", moved, [24, 24])), exact=True))
        == ["SHUFFLE"] * 2
    )


def test_transpose_reshape_transpose_is_one_layer():
    g = Graph()
    first = g.op("Transpose", g.input((2, 3, 4, 5)), perm=[0, 2, 3, 1])
    lowered = check(
        *g.finish(g.op("Transpose", g.op("Reshape", first, [2, 20, 3]), perm=[2, 0, 1])), exact=True
    )
    assert layer_kinds(lowered) == ["SHUFFLE"]
    (layer,) = layers_of(lowered, "SHUFFLE")
    assert list(layer.first_transpose)[:4] == [0, 2, 3, 1]
    assert layer.reshape_dims == (2, 20, 3)
    assert list(layer.second_transpose)[:3] == [2, 0, 1]


def test_a_kept_dynamic_axis_is_a_placeholder():
    g = Graph()
    lowered = check(*g.finish(g.op("Reshape", g.input((1, 3, 4), (5, 3, 4)), [0, -1])), exact=True)
    assert layer_kinds(lowered) == ["SHUFFLE"]
    (layer,) = layers_of(lowered, "SHUFFLE")
    assert (layer.reshape_dims, layer.zero_is_placeholder) == ((0, 12), True)


def test_allowzero_makes_an_empty_axis():
    (layer,) = layers_of(check(*single("Reshape", (0, 3, 4), [3, 4, 0], allowzero=1)), "SHUFFLE")
    assert (layer.reshape_dims, layer.zero_is_placeholder) == ((3, 4, 0), False)


def test_an_axis_that_may_be_empty():
    g = Graph()
    check(*g.finish(g.op("Flatten", g.input((0, 2, 3), (2, 5, 3)), axis=1)), exact=True)


def test_a_computed_static_shape_needs_no_shape_layers():
    g = Graph()
    x = g.input((2, 3, 4))
    rows = g.op("Mul", g.op("Gather", g.op("Shape", x), [0]), [3])
    assert layer_kinds(
        check(*g.finish(g.op("Reshape", x, g.op("Concat", rows, [-1], axis=0))))
    ) == ["SHUFFLE"]


def test_uint8_image_is_transposed_before_its_cast():
    g = Graph()
    moved = g.op("Transpose", g.input((1, 5, 6, 3), dtype=np.uint8), perm=[0, 3, 1, 2])
    check(*g.finish(g.op("Cast", moved, to=1)), exact=True)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("DepthToSpace", {"mode": "DCR"}), ("DepthToSpace", {"mode": "CRD"}), ("SpaceToDepth", {})],
)
def test_blocks(op, attributes, dtype):
    g = Graph()
    x = g.input((1, 8, 2, 6), (2, 8, 4, 10), dtype=dtype)
    check(*g.finish(g.op(op, x, blocksize=2, **attributes)), exact=True)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("Reshape", (2, 4), [3, 5]), "cannot reshape [2, 4] to [3, 5]"),
        (single("Reshape", (2, 4), [-1, -1]), "more than one -1"),
        (single("Reshape", (2, 4), [3, -1]), "cannot reshape"),
        (single("Transpose", (2, 4), perm=[0, 5]), "perm [0, 5]"),
        (single("Squeeze", (2, 4), [1]), "cannot be squeezed"),
        (single("Flatten", (2, 4), axis=3), "axis 3 is out of range"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)


@pytest.mark.parametrize("transposed_first", [False, True])
def test_readers_share_one_reshape(transposed_first):
    """Two equal reshapes in this attention block crash the builder."""
    g = Graph()
    projected = g.op("MatMul", g.input((2, 9, 120)), g.data((120, 360)) / 16)
    packed = g.op("Reshape", projected, [0, 0, 3, 8, 15])
    by_head = g.op("Transpose", packed, perm=[2, 0, 3, 1, 4])

    def part(x, index, axis):
        return g.op("Squeeze", g.op("Slice", x, [index], [index + 1], [axis]), [axis])

    query = part(by_head, 0, 0) if transposed_first else None
    key = g.op("Transpose", part(packed, 1, 2), perm=[0, 2, 3, 1])
    weights = g.op("Softmax", g.op("MatMul", query or part(by_head, 0, 0), key))
    merged = g.op("Transpose", g.op("MatMul", weights, part(by_head, 2, 0)), perm=[0, 2, 1, 3])
    check(*g.finish(g.op("Reshape", merged, [0, 0, 120])))
