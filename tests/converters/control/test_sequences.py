import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.graphs import Graph
from tests.support.harness import check, layer_kinds, refusal
from tests.support.subgraphs import if_, loop, subgraph


def joined(g, sequence, axis=0, **attributes):
    return g.op("ConcatFromSequence", sequence, axis=axis, **attributes)


def test_a_list_that_is_built_then_joined_is_one_concatenation():
    g = Graph()
    x, items = g.input((2, 5)), g.op("SequenceEmpty", dtype=TensorProto.FLOAT)
    for item in (x, g.op("Tanh", x)):
        items = g.op("SequenceInsert", items, item)
    assert layer_kinds(check(*g.finish(joined(g, items)))) == ["ACTIVATION", "CONCATENATION"]


@pytest.mark.parametrize(("inserted", "erased"), [(0, None), (-1, 0), (3, -2), (-3, 3)])
def test_positions(inserted, erased):
    g = Graph()
    items = g.op("SequenceConstruct", *(g.input((n, 3), (n + 1, 3)) for n in (1, 2, 4)))
    items = g.op("SequenceErase", g.op("SequenceInsert", items, g.data((5, 3)), inserted), erased)
    outputs = joined(g, items), g.op("SequenceAt", items, -2), g.op("SequenceLength", items)
    check(*g.finish(*outputs), exact=True)


def test_a_fed_position_among_items_of_one_shape():
    g = Graph()
    items = g.op("SequenceConstruct", g.input((2, 3)), g.data((2, 3)), g.input((2, 3)))
    check(*g.finish(g.op("SequenceAt", items, g.input(*np.int64([1, -1, 0])))), exact=True)


@pytest.mark.parametrize(("split", "keepdims"), [(None, 0), (None, 1), (2, 1), ([1, 0, 4], 0)])
def test_split_to_sequence(split, keepdims):
    g = Graph()
    items = g.op("SplitToSequence", g.input((2, 5), (3, 5)), split, axis=-1, keepdims=keepdims)
    results = g.op("SequenceAt", items, -1), g.op("SequenceAt", items, 0), joined(g, items, -1)
    check(*g.finish(*results), exact=True)


def test_parts_of_a_dynamic_size():
    g = Graph()
    x = g.input((2, 3), (5, 3))
    items = g.op(
        "SplitToSequence",
        g.op("Concat", x, g.op("Neg", x), axis=0),
        g.op("Gather", g.op("Shape", x), 0),
    )
    check(*g.finish(joined(g, items, -1, new_axis=1)), exact=True)


def test_sequence_map():
    g = Graph()
    x, scale = g.input((2, 3), (4, 3)), g.input((3,))
    firsts = g.op("SequenceConstruct", x, g.data((1, 3)))
    seconds = g.op("SequenceConstruct", g.data((1, 3)), x)
    body = subgraph(
        g,
        lambda b, p, q, shared: [b.op("Sub", p, q), b.op("Mul", p, shared)],
        [(np.float32, None)] * 3,
    )
    results = g.op("SequenceMap", firsts, seconds, scale, body=body, outputs=2)
    model, feeds = g.finish(*(joined(g, items) for items in results))
    first, second = (numpy_helper.to_array(tensor) for tensor in g.initializers)
    expected = [
        [np.vstack([f[x] - second, first - f[x]]), np.vstack([f[x], first]) * f[scale]]
        for f in feeds
    ]
    check(model, feeds, expected=expected, exact=True)


def test_a_loop_that_fills_a_list_is_unrolled():
    g = Graph()
    x = g.input((3, 2), (3, 4))
    rows = g.op("SplitToSequence", x)

    def body(b, trip, cond, items):
        return cond, b.op("SequenceInsert", items, b.op("SequenceAt", rows, trip), 0)

    (items,) = loop(g, g.op("SequenceLength", rows), np.True_, [g.op("SequenceEmpty")], body)
    check(*g.finish(joined(g, items)), exact=True)


def test_branches_take_and_give_sequences():
    g = Graph()
    x = g.input((2, 3))
    items = g.op("SequenceConstruct", x, g.op("Neg", x))
    chosen = if_(
        g,
        g.input(np.True_, np.False_),
        lambda b: items,
        lambda b: b.op("SequenceConstruct", b.op("SequenceAt", items, 1), b.op("Relu", x)),
    )
    check(*g.finish(joined(g, chosen)), exact=True)


@pytest.mark.parametrize("present", [True, False])
def test_optionals_fold(present):
    g = Graph()
    x = g.input((2, 3))
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, [2, 3])
    maybe = g.op("Optional", g.op("Relu", x)) if present else g.op("Optional", type=kind)
    has = g.op("OptionalHasElement", maybe)
    chosen = if_(g, has, lambda b: b.op("OptionalGetElement", maybe), lambda b: b.op("Neg", x))
    assert len(layer_kinds(check(*g.finish(chosen, has), exact=True))) == 1


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, x: joined(g, g.op("SplitToSequence", x)), "number of parts must be known"),
        (lambda g, x: joined(g, g.op("SplitToSequence", x, [1, 1], axis=1)), "do not add up"),
        (lambda g, x: joined(g, g.op("SequenceEmpty")), "the sequence is empty"),
        (lambda g, x: g.op("SequenceAt", g.op("SequenceConstruct", x), 1), "out of range"),
        (lambda g, x: g.op("SequenceLength", x), "needs a sequence"),
        (lambda g, x: g.op("SequenceConstruct", x), "only tensors"),
        (lambda g, x: g.op("OptionalGetElement", g.op("Optional")), "the optional is empty"),
    ],
)
def test_refusals(build, cause):
    g = Graph()
    assert cause in refusal(*g.finish(build(g, g.input((2, 3), (4, 3)))))
