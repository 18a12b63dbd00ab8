import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import MOVABLE, check, for_all, layer_kinds, layers_of, refusal

sizes = st.integers(1, 5)


def draw_gather(draw, g, shape):
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    indices = g.random.integers(-shape[axis], shape[axis], draw(st.lists(sizes, max_size=3)))
    return indices, {"axis": axis}, range(len(shape))


def draw_elements(draw, g, shape):
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    picked = [draw(st.integers(1, size)) for size in shape]
    picked[axis] = draw(sizes)
    return g.random.integers(-shape[axis], shape[axis], picked), {"axis": axis}, range(len(shape))


def draw_nd(draw, g, shape):
    batch = draw(st.integers(0, len(shape) - 1))
    lengths = np.array(shape[batch : draw(st.integers(batch + 1, len(shape)))])
    picked = [*shape[:batch], *draw(st.lists(sizes, max_size=2)), len(lengths)]
    return (
        g.random.integers(-lengths, lengths, picked),
        {"batch_dims": batch},
        range(batch, len(shape)),
    )


@st.composite
def gathers(draw, op, draw_indices, opsets):
    g = Graph(draw(st.sampled_from(opsets)), draw(st.integers(0, 99)))
    shape = draw(st.lists(sizes, min_size=1, max_size=4))
    indices, attributes, free_axes = draw_indices(draw, g, shape)
    indices = np.asarray(
        indices, np.int64 if op == "GatherND" else draw(st.sampled_from([np.int32, np.int64]))
    )
    dtype, fed = draw(st.sampled_from(MOVABLE)), draw(st.sampled_from(["data", "indices", "both"]))
    grown = [size + 2 * (axis in free_axes) for axis, size in enumerate(shape)]
    shapes = [tuple(shape), *[tuple(grown)] * draw(st.booleans())]
    data = g.const(g.data(shape, dtype)) if fed == "indices" else g.input(*shapes, dtype=dtype)
    return g.finish(g.op(op, data, g.operand(indices, fed != "data"), **attributes))


@for_all(gathers("Gather", draw_gather, [7, 11, 13]), 50)
def test_any_gather(case):
    check(*case, exact=True)


@for_all(gathers("GatherElements", draw_elements, [11, 13]), 50)
def test_any_gather_elements(case):
    check(*case, exact=True)


@for_all(gathers("GatherND", draw_nd, [12, 13]), 50)
def test_any_gather_nd(case):
    check(*case, exact=True)


@pytest.mark.parametrize(
    ("case", "mode", "attribute", "value"),
    [
        (single("Gather", (3, 4, 5), [[1, -1]], axis=-2), "DEFAULT", "axis", 1),
        (single("GatherElements", (2, 3), [[2], [0]], axis=1), "ELEMENT", "axis", 1),
        (single("GatherND", (2, 3, 4), [[2], [-1]], batch_dims=1), "ND", "num_elementwise_dims", 1),
    ],
)
def test_layer_mode_and_attributes(case, mode, attribute, value):
    (layer,) = layers_of(check(*case, exact=True), "GATHER")
    assert (layer.mode.name, getattr(layer, attribute)) == (mode, value)


def test_negative_run_time_indices_under_a_dynamic_batch():
    g = Graph()
    y = g.op("Gather", g.input((2, 6, 3), (4, 6, 3)), g.input(np.array([-1, 3, -6, 0, -2])), axis=1)
    check(*g.finish(y), exact=True)


def test_bool_data():
    check(*single("Gather", Graph().data((5, 4), bool), [4, 0, 2]), exact=True)


def test_no_indices():
    check(*single("Gather", (5, 4), np.zeros((0,), np.int64)), exact=True)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("Gather", (4, 4), [0, 99]), "index 99 is out of range"),
        (single("Gather", (4, 4), [-5]), "index -5 is out of range"),
        (single("Gather", (4, 4), [0.0]), "indices must be integers"),
        (single("GatherElements", (4, 4), [0]), "rank 1"),
        (single("GatherND", (1, 5, 2), [[4], [0], [2]], batch_dims=1), "batch axes"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)


@pytest.mark.parametrize("shapes", [[(2, 9, 3)], [(1, 9, 3), (2, 14, 3)]])
@pytest.mark.parametrize(
    ("indices", "kind"),
    [
        ([1, 2, 3, 4], "SLICE"),
        ([8, 5, 2], "SLICE"),
        ([2, 1, 0], "SLICE"),
        ([1, 2, 4], "GATHER"),
        ([3, 3, 3], "GATHER"),
        ([-1, 0, 1], "GATHER"),
    ],
)
def test_evenly_spaced_indices_are_a_slice(indices, kind, shapes):
    g = Graph()
    lowered = check(*g.finish(g.op("Gather", g.input(*shapes), indices, axis=1)), exact=True)
    assert layer_kinds(lowered)[-1] == kind
