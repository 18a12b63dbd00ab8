import numpy as np
import pytest
from hypothesis import strategies as st

from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.passes.order import load_model
from tests.support.graphs import Graph, single
from tests.support.harness import (
    FLOATS,
    MOVABLE,
    check,
    for_all,
    layer_kinds,
    layers_of,
    lower_for,
    refusal,
)

REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def reduced(data, places, updates, reduction):
    """The result by NumPy: onnxruntime lacks most types, and sums halves in their own type."""
    wide = data.dtype if data.dtype.kind in "biu" else np.float64
    result = data.astype(wide)
    REDUCTIONS[reduction].at(result, places, updates.astype(wide))
    return result.astype(data.dtype)


@st.composite
def reducing_scatters(draw):
    g = Graph(18, draw(st.integers(0, 99)))
    reduction = draw(st.sampled_from(list(REDUCTIONS)))
    dtype = draw(st.sampled_from(MOVABLE))
    shape = draw(st.lists(st.integers(2, 5), min_size=1, max_size=3))
    data = g.data(shape, dtype)
    if draw(st.booleans()):
        op, attributes, depth = "ScatterND", {}, draw(st.integers(1, len(shape)))
        outer = draw(st.sampled_from([(), (7,), (3, 4)]))
        indices = g.random.integers(-np.array(shape[:depth]), shape[:depth], (*outer, depth))
        places, updates = (
            tuple(np.moveaxis(indices, -1, 0)),
            g.data((*outer, *shape[depth:]), dtype),
        )
    else:
        axis = draw(st.integers(-len(shape), len(shape) - 1))
        op, attributes, sizes = "ScatterElements", {"axis": axis}, [n - 1 for n in shape]
        sizes[axis] = 9
        indices, updates = g.random.integers(-shape[axis], shape[axis], sizes), g.data(sizes, dtype)
        places = list(np.indices(sizes, sparse=True))
        places[axis] = indices
    operands = g.input(data), g.operand(indices, draw(st.booleans())), g.input(updates)
    y = g.op(op, *operands, reduction=reduction, **attributes)
    return *g.finish(y), {"expected": [[reduced(data, tuple(places), updates, reduction)]]}


@for_all(reducing_scatters(), 20)
def test_any_reduction_of_repeated_indices(case):
    check(*case[:2], **case[2])


def test_the_maximum_of_repeated_rows():
    g = Graph(18)
    y = g.op("ScatterND", g.input((5, 3)), [[3], [0], [3], [1]], g.input((4, 3)), reduction="max")
    check(*g.finish(y), exact=True)


@pytest.mark.parametrize(("reduction", "dtype"), [("add", np.float32), ("min", np.int64)])
def test_dynamic_sizes(reduction, dtype):
    g = Graph(18)
    rows = [g.random.integers(-m, m, (k, 1)) for m, k in ((300, 700), (1, 9), (5, 1))]
    x = g.input((300, 3), (1, 3), (5, 3), dtype=dtype)
    updates = g.input((700, 3), (9, 3), (1, 3), dtype=dtype)
    check(*g.finish(g.op("ScatterND", x, g.input(*rows), updates, reduction=reduction)))


def test_the_reference_loses_no_updates_to_its_threads():
    g = Graph(18)
    rows, ones = g.random.integers(0, 2, (200_000, 1)), np.ones((200_000, 8), np.float32)
    y = g.op("ScatterND", g.input(ones[:2]), g.input(rows), g.input(ones), reduction="add")
    model, feeds = g.finish(y)
    totals = Reference(load_model(model)).run(feeds[0])[y]
    assert totals.sum() == 8 * 200_002


def test_messages_of_a_large_graph_are_summed_without_a_large_tensor():
    g = Graph(18)
    messages, targets = g.input((5000, 8)), g.input(g.random.integers(0, 1000, (5000, 1)))
    indices = g.op("Expand", targets, g.op("Shape", messages))
    y = g.op("ScatterElements", g.input((1000, 8)), indices, messages, reduction="add")
    lowered = check(*g.finish(y))
    assert max(np.prod(shape) for shape in lowered.net.facts.shapes) == 16 * 5000


@pytest.mark.parametrize(("dtype", "mean"), [(np.float32, [-5 / 3, 2.5, 3]), (np.int8, [-2, 2, 3])])
def test_mean_counts_the_data_and_rounds_integers_down(dtype, mean):
    data, updates = np.array([1, 2, 3], dtype), np.array([-2, 3, -4], dtype)
    case = single("ScatterElements", data, [0, 1, 0], updates, opset=29, reduction="mean")
    check(*case, expected=[[np.array(mean, dtype)]])


@pytest.mark.parametrize("dtype", MOVABLE)
def test_plain_updates_are_the_layer(dtype):
    g = Graph()
    x = g.input((4, 3, 2), (6, 3, 2), dtype=dtype)
    tuples = g.input(np.array([[-1, 2], [0, -3]]))
    lines = g.input(np.array([[[2], [-3]]], np.int32))
    by_tuples = g.op("ScatterND", x, tuples, g.data((2, 2), dtype))
    by_lines = g.op("ScatterElements", x, lines, g.input((1, 2, 1), dtype=dtype), axis=1)
    lowered = check(*g.finish(by_tuples, by_lines), exact=True)
    assert [layer.mode.name for layer in layers_of(lowered, "SCATTER")] == ["ND", "ELEMENT"]


def test_the_last_of_repeated_constant_indices_wins():
    updates = np.float32([[1, 2, 3], [4, 5, 6]])
    check(*single("Scatter", (2, 4), [[1, 3, 1], [0, 0, 2]], updates, opset=9, axis=1), exact=True)
    lowered = check(*single("ScatterND", (4, 3), [[1], [-3]], updates), exact=True)
    assert layers_of(lowered, "SCATTER")[0].get_input(1).shape == (1, 1)


def test_sizes_and_constants_fold():
    g = Graph()
    x = g.input((2, 3), (4, 3))
    shape = g.op("ScatterND", [1, 1, 3], [[1]], g.op("Shape", x, end=1))
    assert "SCATTER" not in layer_kinds(check(*g.finish(g.op("Reshape", x, shape))))


@pytest.mark.parametrize(
    ("op", "indices", "updates"),
    [("ScatterND", (11, 2), (11,)), ("ScatterElements", (4, 1), (4, 1))],
)
def test_sample_inputs_do_not_repeat_plain_indices(op, indices, updates):
    g = Graph()
    y = g.op(op, g.input((4, 3)), g.input(np.zeros(indices, np.int64)), g.input(updates))
    drawn = dict(draw_inputs(lower_for(*g.finish(y)), {}, seed=0))["x1"]
    assert len(np.unique(drawn, axis=0)) == len(drawn)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 11])])
def test_a_cache_is_updated_from_each_start(mode, starts):
    g = Graph(24)
    cache, update = g.input((2, 3, 5, 4)), g.input((2, 3, 2, 4), (2, 3, 1, 4))
    y = g.op("TensorScatter", cache, update, g.input(np.array(starts)), mode=mode)
    check(*g.finish(y), exact=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_unpooling_puts_the_maxima_back(dtype):
    g = Graph()
    x = g.input((2, 3, 4, 6), (1, 3, 7, 5), dtype=dtype)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, indices = g.op("MaxPool", x, outputs=2, **window)
    pooled = g.op("Cast", pooled, to=1) if dtype == np.float16 else pooled
    check(*g.finish(g.op("MaxUnpool", pooled, indices, g.op("Shape", x), **window)), exact=True)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("ScatterND", (4, 3), [[1]], [[1.0, 2.0]]), "but [1, 3] is needed"),
        (single("ScatterElements", (4,), [4], [1.0]), "index 4 is out of range"),
        (single("ScatterElements", (4,), [1], [1.0], reduction="xor"), "reduction 'xor'"),
        (single("TensorScatter", (1, 2, 1), [[[1.0]]], [0, 0], opset=24), "'write_indices' has"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)
