import numpy as np
import pytest
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.passes.order import load_model
from tests.support.graphs import Graph
from tests.support.harness import FLOATS, check, for_all, layer_kinds, refusal, target


def check_with_onnx(model, feeds):
    """ONNX's own evaluator defines the corners (empty rows, windows) and the newest operators."""
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        expected = [evaluator.run(None, feed) for feed in feeds]
    return check(model, feeds, expected=expected)


@st.composite
def attentions(draw):
    g = Graph(25, draw(st.integers(0, 99)))
    shared, heads = draw(st.sampled_from([(2, 2), (1, 3), (2, 4)]))
    cache = draw(st.sampled_from([None, "past", "lengths"]))
    sizes = [(2, 3, 5, 4), (3, 1, 2, 0)][: draw(st.integers(1, 2))]
    sizes = [(b, q, k, past if cache == "past" else 0) for b, q, k, past in sizes]
    merged = draw(st.booleans())

    def tensor(count, size, positions):
        shapes = [(n[0], count, n[positions], size) for n in sizes]
        flat = merged and positions != 3
        return g.input(*[(b, s, h * d) if flat else (b, h, s, d) for b, h, s, d in shapes])

    inputs = [tensor(heads, 4, 1), tensor(shared, 4, 2), tensor(shared, 6, 2), *[None] * 4]
    if mask_type := draw(st.sampled_from([None, np.bool_, np.float32])):
        rank, missing = draw(st.integers(2, 4)), draw(st.integers(0, 1))
        shapes = [(b, 1, q, k + past - missing)[-rank:] for b, q, k, past in sizes]
        inputs[3] = g.input(*shapes, dtype=mask_type)
    if cache == "past":
        inputs[4:6] = tensor(shared, 4, 3), tensor(shared, 6, 3)
    elif cache == "lengths":
        inputs[6] = g.input(*[g.random.integers(0, k + 1, b) for b, _, k, _ in sizes])
    mode = draw(st.integers(0, 3))
    y, key, value, scores = g.op(
        "Attention",
        *inputs,
        outputs=4,
        is_causal=draw(st.integers(0, 1)),
        left_window_size=draw(st.integers(-1, 2)),
        right_window_size=draw(st.integers(-1, 1)),
        qk_matmul_output_mode=mode,
        softcap=draw(st.sampled_from([0.0, 1.5])) if mode else 0.0,
        scale=draw(st.sampled_from([None, 0.3])),
        **({"q_num_heads": heads, "kv_num_heads": shared} if merged else {}),
    )
    return g.finish(y, key, value, scores)


@for_all(attentions(), 30)
def test_masks_caches_and_heads_together(case):
    check_with_onnx(*case)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nothing_interrupts_the_chain_that_tensorrt_fuses(dtype):
    g = Graph(23)
    q, k, v = (g.input((2, 3, 16, 32), dtype=dtype) for _ in range(3))
    kinds = layer_kinds(check(*g.finish(g.op("Attention", q, k, v, is_causal=1))))
    chain = kinds[kinds.index("MATRIX_MULTIPLY") :]
    assert [kind for kind in chain if kind != "ELEMENTWISE"] == [
        "MATRIX_MULTIPLY",
        "SOFTMAX",
        "MATRIX_MULTIPLY",
    ]


def test_a_narrow_window_in_a_long_sequence():
    """A fused kernel meets whole blocks of hidden keys before the first visible one."""
    g = Graph(25)
    q, k, v = (g.input((1, 2, 320, 64), dtype=np.float16) for _ in range(3))
    check_with_onnx(*g.finish(g.op("Attention", q, k, v, is_causal=1, left_window_size=7)))


def test_float16_scores_do_not_overflow_before_they_are_scaled():
    g = Graph(23)
    large = np.full((1, 1, 2, 64), 40, np.float16)
    values = g.data((1, 1, 2, 64), np.float16)
    y = g.op("Attention", g.input(large), g.input(large), g.input(values), softmax_precision=1)
    check(*g.finish(y), expected=[[values.mean(2, keepdims=True).repeat(2, 2)]])


def test_constant_mask_with_an_empty_row():
    g = Graph(23)
    mask = np.array([[1, 0, 1], [0, 0, 0]], bool)
    q, k, v = g.input((2, 2, 2, 4)), g.input((2, 2, 3, 4)), g.data((2, 2, 3, 5))
    check_with_onnx(*g.finish(g.op("Attention", q, k, v, mask)))


@pytest.mark.parametrize(
    ("key", "mask", "message"),
    [
        ((1, 2, 4, 8), None, "3 query heads cannot share 2 heads"),
        ((1, 3, 4, 8), (2, 1, 5, 4), "does not fit the scores"),
        ((1, 3, 4, 8), (5, 6), "covers 6 of only 4 keys"),
    ],
)
def test_contradictions_are_refused(key, mask, message):
    g = Graph(24)
    y = g.op("Attention", g.input((1, 3, 5, 8)), g.input(key), g.input(key), mask and g.data(mask))
    assert message in refusal(*g.finish(y))


@pytest.mark.parametrize(
    ("merged", "interleaved", "rotated", "looked_up", "dtype"),
    [
        (False, 0, 0, True, FLOATS[0]),
        (False, 1, 4, False, FLOATS[0]),
        (True, 0, 4, True, FLOATS[1]),
        (True, 1, 0, True, FLOATS[2]),
    ],
)
def test_rotary_embedding(merged, interleaved, rotated, looked_up, dtype):
    g, sizes, pairs = Graph(23), [(2, 5), (1, 3)], (rotated or 8) // 2
    x = g.input(*[(b, s, 24) if merged else (b, 3, s, 8) for b, s in sizes], dtype=dtype)
    if looked_up:
        tables = [g.data((9, pairs), dtype) for _ in range(2)]
        tables.append(g.input(*[g.random.integers(0, 9, size) for size in sizes]))
    else:
        tables = [g.input(*[(*size, pairs) for size in sizes]) for _ in range(2)]
    settings = {"interleaved": interleaved, "rotary_embedding_dim": rotated, "num_heads": 3}
    check(*g.finish(g.op("RotaryEmbedding", x, *tables, **settings)))


def test_default_ranges_do_not_broadcast_the_cosines():
    g = Graph(23)
    x, table = g.input((1, 2, 5, 8), (3, 2, 5, 8)), g.data((1, 5, 4))
    model, _ = g.finish(g.op("RotaryEmbedding", x, table, table))
    assert lower(target, load_model(model)).profile.shapes[x].max == (1, 2, 5, 8)


@pytest.mark.parametrize("lengths", [[3], [4, 1]], ids=["static", "dynamic"])
def test_linear_attention_through_its_function_body(lengths):
    g = Graph(27)

    def per_token(width, low, high):
        return g.input(*[g.random.uniform(low, high, (2, n, width)).astype("f") for n in lengths])

    query, key, value = (per_token(width, -1, 1) for width in (16, 8, 6))
    gates = per_token(8, -1, 0), per_token(2, 0, 1)
    inputs = query, key, value, g.input((2, 2, 4, 3)), *gates
    outputs = g.op("LinearAttention", *inputs, outputs=2, q_num_heads=4, kv_num_heads=2)
    check_with_onnx(*g.finish(*outputs))


def test_causal_convolution_through_its_function_body():
    g = Graph(27)
    inputs = g.input((2, 3, 5), (1, 3, 1)), g.data((3, 1, 4)), g.data(3)
    state = g.input((2, 3, 3), (1, 3, 3))
    outputs = g.op("CausalConvWithState", *inputs, state, outputs=2, activation="silu")
    check_with_onnx(*g.finish(*outputs))


def test_grouped_matmul_through_its_function_body():
    g = Graph(29)
    groups = g.input(*[g.random.integers(0, 4, (rows, 2)) for rows in (5, 1)])
    y = g.op("GroupedMatMul", g.input((5, 3), (1, 3)), g.data((4, 3, 6)), groups, g.data((4, 6)))
    check_with_onnx(*g.finish(y))
