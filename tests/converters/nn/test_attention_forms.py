import numpy as np
import pytest

from onnx2trt_layers.network.settings import Settings
from tests.support.decoders import HEADS, KEY_HEADS, SIZE, spelled_out
from tests.support.graphs import BF16, Graph
from tests.support.harness import check, layers_of


def forms(lowered):
    return [pick.form for pick in lowered.picks if pick.choice == "attention"]


def operands(g, steps, dtype, own=KEY_HEADS):
    """`steps` are (batch, queries, keys)."""
    query = g.input(*[(b, HEADS, q, SIZE) for b, q, _ in steps], dtype=dtype)
    return query, *(g.input(*[(b, own, k, SIZE) for b, _, k in steps], dtype=dtype) for _ in "kv")


@pytest.mark.parametrize("form", ["products", "grouped", "by profile"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("keys", [(40, 1, 9), (48, 48, 48)])
def test_each_form_with_a_mask(form, dtype, keys):
    g, steps = Graph(23), list(zip((2, 1, 3), (1, 1, 7), keys, strict=True))
    mask = g.input(*[(b, 1, q, k) for b, q, k in steps], dtype=bool)
    y = g.op("Attention", *operands(g, steps, dtype), mask, softcap=3.0)
    assert forms(check(*g.finish(y), settings=Settings(forms={"attention": form}))) == [form]


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("own", [1, KEY_HEADS, HEADS])
@pytest.mark.parametrize(
    ("steps", "past"),
    [
        ([(2, 300, 300)], None),
        ([(1, 257, 400)], None),
        ([(1, 260, 260)], [37]),
        ([(1, 1, 1), (2, 70, 70), (1, 3, 3)], None),
        ([(1, 1, 1), (2, 70, 70), (1, 3, 3)], [9, 0, 130]),
    ],
)
def test_long_causal_attention_is_the_layer(dtype, own, steps, past):
    g = Graph(23)
    shapes = [(b, own, n, SIZE) for (b, *_), n in zip(steps, past or (), strict=False)]
    inputs = operands(g, steps, dtype, own)
    cache = [g.input(*shapes, dtype=dtype) for _ in "kv" if past]
    model, feeds = g.finish(*g.op("Attention", *inputs, None, *cache, is_causal=1, outputs=3)[:1])
    for each in model.graph.input[:3] if len(steps) > 1 else ():
        each.type.tensor_type.shape.dim[2].dim_param = "tokens"
    lowered = check(model, feeds)
    assert forms(lowered) == ["layer"]
    assert len(layers_of(lowered, "ATTENTION_INPUT")) == 1


@pytest.mark.parametrize(
    ("step", "dtype", "own", "form"),
    [
        ((1, 1, 640), np.float16, KEY_HEADS, "grouped"),
        ((3, 1, 4200), np.float16, KEY_HEADS, "grouped"),
        ((2, 1, 515), np.float16, HEADS, "grouped"),
        ((1, 1, 512), BF16, HEADS, "grouped"),
        ((1, 1, 515), np.float32, 1, "grouped"),
        ((1, 1, 515), np.float32, HEADS, "products"),
        ((1, 1, 100), np.float16, KEY_HEADS, "products"),
        ((1, 300, 300), np.float16, KEY_HEADS, "products"),
    ],
)
def test_one_query_over_many_keys_is_grouped(step, dtype, own, form):
    g = Graph(23)
    assert forms(check(*g.finish(g.op("Attention", *operands(g, [step], dtype, own))))) == [form]


def test_multi_head_attention_has_the_forms_too():
    g = Graph()
    inputs = [g.input((1, 256, 64), dtype=np.float16) for _ in "qkv"]
    y = g.op("MultiHeadAttention", *inputs, num_heads=2, unidirectional=1, domain="com.microsoft")
    assert forms(check(*g.finish(y))) == ["layer"]


@pytest.mark.parametrize("style", ["dynamo", "eager"])
@pytest.mark.parametrize(
    ("dtype", "precision"), [(np.float16, None), (np.float32, None), (np.float32, "bf16")]
)
def test_spelled_out_attention_of_one_query_repeats_no_keys(style, dtype, precision):
    g, steps = Graph(), [(2, 1, 600), (1, 1, 5)]
    mask = g.input(*[(b, 1, 1, k) for b, _, k in steps], dtype=dtype)
    y = spelled_out(g, *operands(g, steps, dtype), mask, dtype, style)
    model, feeds = g.finish(y)
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[0].dim_param = "batch"
    lowered = check(model, feeds, settings=Settings(precision))
    assert forms(lowered) == ["grouped"]
    assert layers_of(lowered, "MATRIX_MULTIPLY")[-1].get_input(1).shape[1] == KEY_HEADS


@pytest.mark.parametrize("style", ["dynamo", "eager"])
@pytest.mark.parametrize(("diagonal", "picks"), [(4, ["layer"]), (3, []), (5, [])])
def test_a_spelled_out_causal_mask_is_recognized(style, diagonal, picks):
    g = Graph()
    mask = np.where(np.tri(256, 260, diagonal), 0, -65504).astype(np.float16)
    y = spelled_out(g, *operands(g, [(1, 256, 260)], np.float16), mask, np.float16, style)
    assert forms(check(*g.finish(y))) == picks


@pytest.mark.parametrize("steps", [["Mul"], ["Div", "Mul"], ["Mul", "Div"], ["Mul", "Mul"]])
@pytest.mark.parametrize("queries", [1, 6])
def test_every_factor_of_queries_and_keys_counts_once(steps, queries):
    g = Graph()
    shapes = (1, 2, queries, 8), (1, 2, 8, 6), (1, 2, 6, 8)
    query, columns, value = (g.input(shape, dtype=np.float16) for shape in shapes)
    for op, number in zip(steps, np.float16([0.5, 0.75]), strict=False):
        query, columns = g.op(op, query, number), g.op(op, columns, number)
    weights = g.op("Softmax", g.op("MatMul", query, columns))
    check(*g.finish(g.op("MatMul", weights, value)), build=False)
