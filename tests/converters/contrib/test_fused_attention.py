import numpy as np
import pytest
from onnx import TensorProto

from tests.support.graphs import Graph
from tests.support.harness import check, refusal

MS = "com.microsoft"


def padding_mask(g, form, sizes):
    """A mask input for each (batch, queries, keys). The first key is never hidden."""

    def make(batch, queries, keys):
        if form in ("lengths", "spans"):
            ends = g.random.integers(min(2, keys), keys + 1, batch)
            return ends if form == "lengths" else np.concatenate([ends, np.arange(batch) % 2])
        mask = g.random.integers(0, 2, (batch, keys) if form == "2d" else (batch, queries, keys))
        mask[..., 0] = 1
        return mask

    return form and g.input(*[make(*size).astype(np.int32) for size in sizes])


@pytest.mark.parametrize(
    ("mask", "past", "settings"),
    [
        (None, 0, {"qkv_hidden_sizes": [8, 8, 12], "scale": 0.2}),
        ("lengths", 0, {}),
        ("spans", 0, {}),
        ("2d", 3, {"unidirectional": 1}),
        ("3d", 0, {"mask_filter_value": -2.0}),
    ],
)
def test_attention(mask, past, settings):
    g, sizes = Graph(), [(2, 5), (3, 2)]
    width = sum(settings.get("qkv_hidden_sizes", [24]))
    inputs = [g.input(*[(*size, 6) for size in sizes]), g.data((6, width)), g.data((width,))]
    inputs.append(padding_mask(g, mask, [(b, s, s + past) for b, s in sizes]))
    if past:
        inputs.append(g.input(*[(2, b, 2, past, 4) for b, _ in sizes]))
    else:
        inputs += [None, g.input(*[(1, 2, s, s) for _, s in sizes])]
    outputs = g.op(
        "Attention", *inputs, outputs=2 if past else 1, num_heads=2, domain=MS, **settings
    )
    check(*g.finish(*outputs), depth=3)


@pytest.mark.parametrize(
    ("mask", "past", "causal", "outputs", "dtype"),
    [
        (None, 0, 0, 1, np.float16),
        ("lengths", 0, 1, 1, np.float32),
        ("2d", 3, 1, 3, np.float32),
        ("3d", 3, 0, 4, np.float32),
    ],
)
def test_multi_head_attention(mask, past, causal, outputs, dtype):
    g, sizes = Graph(), [(2, 5), (3, 1)]
    inputs = [g.input(*[(*size, 8) for size in sizes], dtype=dtype) for _ in range(3)]
    inputs += [g.data((24,), dtype), padding_mask(g, mask, [(b, s, s + past) for b, s in sizes])]
    inputs.append(g.input(*[(b, 1, s, s + past) for b, s in sizes], dtype=dtype))
    inputs += [g.input(*[(b, 2, past, 4) for b, _ in sizes]) for _ in range(2 if past else 0)]
    settings = {"num_heads": 2, "unidirectional": causal, "domain": MS}
    model, feeds = g.finish(*g.op("MultiHeadAttention", *inputs, outputs=outputs, **settings))
    for scores in model.graph.output[3:]:  # onnxruntime cannot infer their type.
        scores.type.tensor_type.elem_type = TensorProto.FLOAT
    check(model, feeds)


def test_cross_attention_with_cached_keys():
    g = Graph()
    inputs = g.input((2, 3, 8)), g.input((2, 2, 5, 4)), g.input((2, 2, 5, 4)), g.data((24,))
    check(*g.finish(g.op("MultiHeadAttention", *inputs, num_heads=2, domain=MS)))


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_mean_the_same_as_separate_ones(packed):
    """onnxruntime takes them only on a GPU."""
    g = Graph()
    parts = [g.data((2, 5, 2, 4)) for _ in range(3)]
    flat = [part.reshape(2, 5, 8) for part in parts]
    separate = g.op("MultiHeadAttention", *map(g.input, flat), num_heads=2, domain=MS)
    model, feeds = g.finish(separate)
    expected = check(model, feeds, build=False).replay(feeds[0])[separate]
    g = Graph()
    inputs = map(g.input, [*flat[:-packed], np.stack(parts[-packed:], 3)])
    y = g.op("MultiHeadAttention", *inputs, num_heads=2, domain=MS)
    check(*g.finish(y), expected=[[expected]])
    check(*g.finish(y), build=False)


def test_a_shared_cache_buffer_is_refused():
    g = Graph()
    x, weights = g.input((1, 2, 4)), g.data((4, 12))
    y = g.op("Attention", x, weights, num_heads=2, past_present_share_buffer=1, domain=MS)
    assert "updated in place" in refusal(*g.finish(y))


@pytest.mark.parametrize(
    ("merged", "offset", "settings"),
    [
        (True, False, {}),
        (True, True, {"interleaved": 1, "num_heads": 3, "rotary_embedding_dim": 4}),
        (False, True, {}),
    ],
)
def test_rotary_embedding(merged, offset, settings):
    g, sizes = Graph(), [(2, 5), (1, 3)]
    x = g.input(*[(b, s, 24) if merged else (b, 3, s, 8) for b, s in sizes])
    positions = g.input(*[g.random.integers(1, 5, 1 if offset else size) for size in sizes])
    tables = [g.data((10, settings.get("rotary_embedding_dim", 8) // 2)) for _ in range(2)]
    check(*g.finish(g.op("RotaryEmbedding", x, positions, *tables, domain=MS, **settings)))
