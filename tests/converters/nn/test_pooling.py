import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, for_all, layer_kinds, layers_of, refusal


@st.composite
def pools(draw):
    g = Graph(22, draw(st.integers(0, 99)))
    op = draw(st.sampled_from(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"]))
    rank = draw(st.sampled_from([1, 2, 2, 3]))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel = each(1, 4)
    attributes = {"kernel_shape": kernel, "strides": each(1, 3)}
    auto_pad = draw(st.sampled_from([None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad is None:
        attributes["pads"] = [draw(st.integers(0, taps - 1)) for taps in kernel * 2]
        attributes["ceil_mode"] = draw(st.integers(0, 1))
        attributes["dilations"] = draw(st.sampled_from([None, None, each(1, 2)]))
    else:  # Runtimes disagree on where windows start if they leave gaps.
        attributes |= {"auto_pad": auto_pad, "strides": np.minimum(kernel, each(1, 3)).tolist()}
    types, outputs = FLOATS, 1
    if op == "MaxPool":
        types, outputs = [*FLOATS, np.int8, np.uint8], draw(st.sampled_from([1, 1, 2]))
        attributes["storage_order"] = draw(st.integers(0, 1))
    elif op == "AveragePool":
        disputed = attributes.get("ceil_mode") and attributes["dilations"]
        attributes["count_include_pad"] = 0 if disputed else draw(st.integers(0, 1))
    else:
        attributes["p"] = draw(st.integers(1, 3))
    shapes = [(2, 3, *each(7, 10))]
    if draw(st.booleans()):
        shapes.append((1, draw(st.integers(2, 3)), *each(7, 12)))
    x = g.input(*shapes, dtype=draw(st.sampled_from(types)))
    return g.finish(*g.op(op, x, outputs=outputs, **attributes))


@for_all(pools(), 30)
def test_any_attributes(case):
    check(*case)


@pytest.mark.parametrize(("op", "kind"), [("MaxPool", "MAX"), ("AveragePool", "AVERAGE")])
def test_ceil_mode_is_one_layer_that_drops_a_window_in_the_padding(op, kind):
    g = Graph()
    x = g.input((1, 2, 5, 8), (2, 2, 6, 9))
    y = g.op(op, x, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1)
    lowered = check(*g.finish(y))
    assert layer_kinds(lowered) == ["POOLING"]
    (layer,) = layers_of(lowered, "POOLING")
    assert (layer.type.name, layer.window_size_nd, layer.post_padding) == (kind, (2, 3), (1, 1))


def test_the_overhang_of_ceil_mode_never_counts():
    attributes = {"strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1}
    check(*single("AveragePool", (1, 2, 6, 7), kernel_shape=[3, 3], **attributes))


def test_a_dilated_overhang_that_may_or_may_not_count_is_refused():
    attributes = {"strides": [3], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    check(*single("AveragePool", (1, 2, 11), kernel_shape=[3], **attributes))
    case = single("AveragePool", (1, 2, 10), kernel_shape=[3], **attributes)
    assert "runtimes disagree" in refusal(*case)


def test_uneven_padding_counts():
    attributes = {"pads": [0, 2, 1, 0], "count_include_pad": 1}
    lowered = check(*single("AveragePool", (1, 2, 6, 7), kernel_shape=[2, 3], **attributes))
    assert layer_kinds(lowered) == ["POOLING"]


def test_bytes_use_the_layer():
    x = Graph().data((1, 2, 6, 7), np.int8)
    lowered = check(*single("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), exact=True)
    assert len(layers_of(lowered, "POOLING")) == 1


def test_the_first_of_equal_maxima_gives_the_index():
    x = np.random.default_rng(0).integers(-1, 1, (2, 2, 5, 6)).astype(np.float32)
    check(*single("MaxPool", x, kernel_shape=[3, 2], pads=[1] * 4, outputs=2), exact=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_global_pools(dtype):
    g = Graph()
    x, line = g.input((2, 3, 4, 5), (1, 3, 6, 2), dtype=dtype), g.input((2, 3, 7), dtype=dtype)
    ops = ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    check(*g.finish(*(g.op(op, operand) for op in ops for operand in (x, line))))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("MaxPool", (1, 2, 5), kernel_shape=[2, 2]), "does not fit an input of rank 3"),
        (single("AveragePool", (1, 2, 5), kernel_shape=[6]), "larger than the padded input"),
        (single("LpPool", (1, 2, 5), kernel_shape=[2], p=0), "p must be at least 1"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)


@pytest.mark.parametrize("shapes", [[(2, 3, 7, 8)], [(1, 3, 4, 5), (2, 3, 9, 8)]])
@pytest.mark.parametrize(
    ("before", "fill", "op", "attributes", "folds"),
    [
        ("Neg", 0.0, "AveragePool", {}, True),
        ("Neg", 0.0, "AveragePool", {"pads": [1, 0, 0, 0], "count_include_pad": 1}, True),
        ("Neg", 0.0, "AveragePool", {"pads": [1, 0, 0, 0]}, False),
        ("Neg", 0.0, "AveragePool", {"auto_pad": "SAME_UPPER", "count_include_pad": 1}, False),
        ("Neg", 0.0, "AveragePool", {"auto_pad": "SAME_UPPER"}, False),
        ("Neg", 1.0, "AveragePool", {}, False),
        ("Neg", -np.inf, "MaxPool", {}, True),
        ("Relu", 0.0, "MaxPool", {"pads": [1, 0, 0, 0]}, True),
        ("Relu", 0.0, "MaxPool", {"pads": [2, 0, 0, 0]}, False),
        ("Neg", 0.0, "MaxPool", {}, False),
    ],
)
def test_a_pad_joins_the_pool_if_that_changes_nothing(before, fill, op, attributes, folds, shapes):
    g = Graph()
    padded = g.op("Pad", g.op(before, g.input(*shapes)), [0, 0, 1, 0, 0, 0, 1, 2], fill)
    y = g.op(op, padded, kernel_shape=[3, 3], strides=[2, 2], **attributes)
    assert {"PADDING", "SLICE"}.isdisjoint(layer_kinds(check(*g.finish(y)))) == folds


@pytest.mark.parametrize(("op", "fill"), [("AveragePool", 0.0), ("MaxPool", -np.inf)])
def test_a_pad_before_a_pool_in_ceil_mode(op, fill):
    g = Graph()
    padded = g.op("Pad", g.input((1, 2, 5, 6), (1, 2, 8, 7)), [0, 0, 1, 0, 0, 0, 0, 1], fill)
    check(*g.finish(g.op(op, padded, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1), padded))
