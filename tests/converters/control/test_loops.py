import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import TensorProto

from onnx2trt_layers.network.settings import Settings
from tests.support.graphs import BF16, Graph
from tests.support.harness import MOVABLE, check, for_all, layer_kinds, layers_of, refusal
from tests.support.subgraphs import check_replay_of_parser, if_, loop, scan, size_of

FOREVER = np.iinfo(np.int64).max


def limits(lowered):
    return [layer.kind.name for layer in layers_of(lowered, "TRIP_LIMIT")]


def as_float(g, x):
    return g.op("Cast", x, to=TensorProto.FLOAT)


def running_sum(count):
    g = Graph()
    x = g.input((4, 3), (6, 3))

    def body(b, trip, cond, total):
        total = b.op("Add", total, b.op("Gather", x, trip))
        return cond, total, b.op("Mul", total, as_float(b, trip))

    return g.finish(*loop(g, count(g, x), np.True_, [g.data((3,))], body))


@pytest.mark.parametrize(
    "count",
    [lambda g, x: 3, lambda g, x: size_of(g, x, 0), lambda g, x: g.input(np.int64(4), np.int64(2))],
    ids=["constant", "size", "fed"],
)
def test_a_counted_loop_with_scan_outputs(count):
    assert limits(check(*running_sum(count))) == ["COUNT"]


def test_one_trip_is_no_loop():
    assert limits(check(*running_sum(lambda g, x: 1))) == []


@pytest.mark.parametrize("fed", [False, True])
def test_no_trips_give_empty_scan_outputs(fed):
    g = Graph()
    x, count = g.input((2, 3)), g.input(np.int64(2), np.int64(0)) if fed else 0
    model, feeds = g.finish(*loop(g, count, None, [x], lambda b, i, cond, v: [cond, v, v]))
    # onnxruntime does not know the shape of what was never computed.
    expected = [[feed[x], np.tile(feed[x], (feed.get(count, 0), 1, 1))] for feed in feeds]
    check(model, feeds, expected=expected, exact=True)


@pytest.mark.parametrize("dtype", MOVABLE, ids=str)
def test_carried_values_may_swap(dtype):
    g = Graph()
    initial = [g.input((2, 3), dtype=dtype), g.input((2, 3), dtype=dtype)]
    counts = 3, size_of(g, g.input((1,), (4,), (41,)), 0)
    loops = (loop(g, n, None, initial, lambda b, trip, cond, p, q: [cond, q, p, p]) for n in counts)
    check(*g.finish(*(name for results in loops for name in results)), exact=True)


def test_a_count_from_data_may_be_zero_or_negative():
    g = Graph()
    x = g.input((2, 3))
    count = g.op("Cast", g.input(*np.float32([3, 0, -2])), to=TensorProto.INT64)
    check(*g.finish(*loop(g, count, None, [x], lambda b, i, cond, v: [cond, b.op("Add", v, x)])))


def doubling_until_large(count):
    g = Graph()
    x = g.input((2, 3), (4, 3), (1, 3))

    def body(b, trip, cond, value):
        value = b.op("Add", value, value)
        return b.op("Less", b.op("ReduceSum", b.op("Abs", value), keepdims=0), 100.0), value

    return g.finish(*loop(g, count, g.input(np.True_, np.True_, np.False_), [x], body))


@pytest.mark.parametrize("count", [None, 2, FOREVER])
def test_a_condition_on_data_is_a_while_loop(count):
    assert limits(check(*doubling_until_large(count), exact=True)) == ["WHILE"]


@pytest.mark.parametrize(
    ("start", "step", "goes_on"),
    [
        (0, 1, lambda b, i, n: b.op("Less", i, n)),
        (1, 2, lambda b, i, n: b.op("Not", b.op("Greater", i, n))),
        (9, -3, lambda b, i, n: b.op("And", b.op("Greater", i, n), b.op("Less", -4, i))),
    ],
)
def test_a_condition_that_only_counts_allows_scan_outputs(start, step, goes_on):
    g = Graph()
    x = g.input((2, 3), (5, 3), (8, 3))
    length = size_of(g, x, 0)

    def body(b, trip, cond, counter, value):
        counter, value = b.op("Add", counter, step), b.op("Add", value, x)
        return goes_on(b, counter, length), counter, value, value

    results = loop(g, FOREVER, goes_on(g, g.const(start), length), [start, x], body)
    assert limits(check(*g.finish(*results))) == ["COUNT"]


def test_a_growing_value_is_unrolled():
    g = Graph()
    x = g.input((2, 3), (4, 3))
    body = lambda b, trip, cond, v: [cond, b.op("Concat", b.op("Neg", v), x, axis=0)]  # noqa: E731
    assert limits(check(*g.finish(*loop(g, 3, None, [x], body)), exact=True)) == []


def test_a_condition_on_a_growing_shape():
    g = Graph()

    def body(b, trip, cond, value):
        value = b.op("Concat", value, b.op("Neg", value), axis=1)
        return b.op("Less", size_of(b, value, 1), 20), value

    check(*g.finish(*loop(g, None, np.True_, [g.input((2, 3))], body)), exact=True)


def sliced_by_trip(g, x, count, goes_on):
    def body(b, trip, cond, total):
        end = b.op("Unsqueeze", b.op("Add", trip, 1), [0])
        total = b.op("Add", total, b.op("ReduceSum", b.op("Slice", x, [0], end), keepdims=0))
        return goes_on(b, total), total

    return g.finish(*loop(g, count, np.True_, [0.0], body))


def test_an_unrolled_loop_may_stop_on_data():
    g = Graph()
    x = g.input(np.float32([1, 2, 3, 4, 5]), np.float32([-1, 1, -2, 1, 3]))
    check(*sliced_by_trip(g, x, 5, lambda b, total: b.op("Less", total, 3.5)))


def test_a_loop_over_sizes_folds():
    g = Graph()
    x = g.input((2, 3), (4, 3))
    body = lambda b, trip, cond, shape: [cond, b.op("Add", shape, [1, 0])]  # noqa: E731
    (shape,) = loop(g, 3, None, [g.op("Shape", x)], body)
    assert limits(check(*g.finish(g.op("Expand", g.op("Gather", x, 0), shape)), exact=True)) == []


def nested_loops():
    g = Graph()
    x = g.input((2, 3), (4, 3))

    def outer(b, trip, cond, value):
        def inner(c, step, cond, total):
            is_first = c.op("Less", step, 1)
            term = if_(c, is_first, lambda d: d.op("Mul", value, x), lambda d: d.op("Tanh", total))
            return cond, c.op("Add", total, term)

        (total,) = loop(b, b.op("Add", trip, 1), np.True_, [value], inner)
        return cond, total, total

    return g.finish(*loop(g, 3, np.True_, [x], outer))


def test_loops_and_branches_nest():
    assert limits(check(*nested_loops())) == ["COUNT", "COUNT"]


def test_a_loop_inside_a_branch():
    g = Graph()
    x = g.input((2, 3), (4, 3))

    def then(b):
        return loop(b, 3, None, [x], lambda c, trip, cond, v: [cond, c.op("Mul", v, x)])

    check(*g.finish(if_(g, g.input(np.True_, np.False_), then, lambda b: x)))


def test_a_loop_in_a_branch_that_is_not_taken_ends():
    g = Graph()
    x = g.input(np.float32(1.5), np.float32(-1))

    def doubling(b, trip, cond, value):
        return b.op("Less", value, 9.0), b.op("Add", value, value)

    is_positive = g.op("Greater", x, 0.0)
    result = if_(g, is_positive, lambda b: loop(b, None, np.True_, [x], doubling), lambda b: x)
    check(*g.finish(result), exact=True)


def test_an_inner_loop_that_starts_from_outer_scope_values():
    g = Graph()
    x = g.input((2, 3), (4, 3))

    def outer(b, trip, cond, value):
        inner = loop(b, 2, None, [x], lambda c, i, cond, v: [cond, c.op("Mul", v, value)])
        return cond, b.op("Tanh", *inner)

    check(*g.finish(*loop(g, 3, None, [x], outer)))


def test_outputs_that_are_unused_or_never_change():
    g = Graph()
    x = g.input((2, 3), (4, 3))
    body = lambda b, i, cond, p, q: [cond, b.op("Neg", p), x, x, b.const([1.5])]  # noqa: E731
    _, *results = loop(g, 3, None, [x, g.op("Relu", x)], body)
    measured = g.op("Shape", loop(g, 2, None, [x, x], body)[2])
    check(*g.finish(*results, measured), exact=True)


def test_scan_outputs_of_a_length_that_data_decides_are_refused():
    g = Graph()
    body = lambda b, i, cond, v: [b.op("Less", v, 9.0), b.op("Add", v, v), v]  # noqa: E731
    message = refusal(*g.finish(*loop(g, 10, np.True_, [g.input(())], body)))
    assert "depends on when it stops. It depends on the input 'x0'" in message


def test_slicing_by_the_trip_needs_a_fixed_count():
    g = Graph()
    x = g.input((3,), (5,))
    case = sliced_by_trip(g, x, size_of(g, x, 0), lambda b, total: b.const(np.True_))
    assert "small, fixed number of trips" in refusal(*case)


def test_an_endless_loop_is_refused():
    g = Graph()
    results = loop(g, None, None, [g.input((2,))], lambda b, i, cond, v: [cond, b.op("Neg", v)])
    assert "never ends" in refusal(*g.finish(*results))


def accumulate(b, total, first, second):
    total = b.op("Add", b.op("Mul", total, 0.5), first)
    return total, b.op("Sub", total, second), second


@st.composite
def scans(draw):
    g = Graph(draw(st.sampled_from([11, 21])), draw(st.integers(0, 99)))
    lengths = draw(st.sampled_from([[1], [4], [1, 5], [4, 2]]))
    axes, backward = st.integers(-3, 2), st.integers(0, 1)
    attributes = {
        f"scan_{side}_{name}": [draw(choice), draw(choice)]
        for side in ("input", "output")
        for name, choice in (("axes", axes), ("directions", backward))
    }
    inputs = [g.operand(g.data((2, 3)), draw(st.booleans()))]
    for axis in attributes["scan_input_axes"]:
        inputs.append(g.input(*(tuple(np.insert([2, 3], axis % 3, n)) for n in lengths)))
    return g.finish(*scan(g, inputs, accumulate, num_scan_inputs=2, **attributes))


@for_all(scans(), 20)
def test_scan_with_any_axes_and_directions(case):
    check(*case)


def test_a_scan_inside_a_scan():
    g = Graph()
    x = g.input((3, 4, 2), (2, 5, 2))

    def rows(b, total, row):
        total, sums, _ = scan(b, [total, row, b.op("Neg", row)], accumulate, num_scan_inputs=2)
        return total, sums

    assert limits(check(*g.finish(*scan(g, [g.data((2,)), x], rows, num_scan_inputs=1)))) == [
        "COUNT",
        "COUNT",
    ]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("lengths", [None, [3, 4, 1]])
def test_the_batched_scan_of_opset_8(batch, lengths):
    g = Graph(8)
    inputs = [g.input((batch, 2)), g.input((batch, 4, 2)), g.input((batch, 4, 2))]
    lengths = lengths and g.input(np.array(lengths[:batch]))
    results = scan(g, [lengths, *inputs], accumulate, num_scan_inputs=2, directions=[1, 0])
    check(*g.finish(*results))


def test_a_scan_of_one_step_is_no_loop():
    g = Graph()
    inputs = [g.input((2,)), g.input((1, 2)), g.input((1, 2))]
    lowered = check(*g.finish(*scan(g, inputs, accumulate, num_scan_inputs=2)))
    assert "RECURRENCE" not in layer_kinds(lowered)


def test_scan_inputs_must_be_equally_long():
    g = Graph()
    inputs = [g.input((2,)), g.input((3, 2)), g.input((4, 2))]
    assert "lengths [3, 4]" in refusal(*g.finish(*scan(g, inputs, accumulate, num_scan_inputs=2)))


def backward_scan():
    g = Graph()
    inputs = [g.input((2,)), g.input((3, 2)), g.input((2, 3))]
    attributes = {
        "scan_input_axes": [0, 1],
        "scan_input_directions": [1, 0],
        "scan_output_axes": [1, 0],
        "scan_output_directions": [0, 1],
    }
    return g.finish(*scan(g, inputs, accumulate, num_scan_inputs=2, **attributes))


@pytest.mark.parametrize("case", [backward_scan(), nested_loops(), doubling_until_large(None)])
def test_the_replay_follows_the_parsers_loops(case):
    check_replay_of_parser(*case)


@pytest.mark.parametrize("case", [nested_loops(), backward_scan(), doubling_until_large(2)])
def test_bodies_compute_in_the_requested_precision(case):
    lowered = check(*case, settings=Settings(precision="bf16"))
    assert any(dtype == BF16 for dtype in lowered.replayer.structure.dtypes.values())


def test_a_cubic_resize_of_dynamic_shapes_after_a_loop():
    g = Graph()
    x = g.input((1, 2, 7, 10), (1, 2, 11, 6))
    (y,) = loop(g, 3, None, [x], lambda b, trip, cond, v: [cond, b.op("Tanh", v)])
    check(*g.finish(g.op("Resize", y, None, None, [1, 2, 12, 9], mode="cubic")))


def test_an_lstm_with_default_states_inside_a_loop():
    g = Graph()

    def body(b, trip, cond, x):
        y = b.op("LSTM", x, b.data((1, 12, 3)), b.data((1, 12, 3)), hidden_size=3)
        return cond, b.op("Squeeze", y, [1])

    assert limits(check(*g.finish(*loop(g, 2, None, [g.input((4, 2, 3))], body)))) == ["COUNT"] * 2
