import ml_dtypes
import numpy as np
import pytest

from tests.support.graphs import Graph
from tests.support.harness import check, refusal

MS = "com.microsoft"
HEADS = {"num_heads": 4, "kv_num_heads": 2, "domain": MS}


@pytest.mark.parametrize(
    ("packed", "settings"),
    [
        (False, {"softcap": 2.0, "scale": 0.4}),
        (True, {"do_rotary": 1, "local_window_size": 2}),
        (False, {"do_rotary": 1, "rotary_interleaved": 1}),
    ],
)
def test_group_query_attention(packed, settings):
    """A prompt, a step with uneven lengths, a further chunk, and a cache with room to spare."""
    g = Graph()
    steps = [(4, 0, [4, 4]), (1, 5, [6, 3]), (3, 2, [5]), (1, 9, [4, 7])]
    widths = [128] if packed else [64, 32, 32]
    inputs = [g.input(*[(len(ends), new, width) for new, _, ends in steps]) for width in widths]
    inputs += [None] * (3 - len(widths))
    inputs += [g.input(*[(len(ends), 2, past, 16) for _, past, ends in steps]) for _ in range(2)]
    inputs.append(g.input(*[np.array(ends, np.int32) - 1 for *_, ends in steps]))
    inputs.append(g.input(*[np.int32(max(ends)) for *_, ends in steps]))
    inputs += [g.data((12, 8)) for _ in range(2 if "do_rotary" in settings else 0)]
    heads = {"num_heads": 4, "kv_num_heads": 2}
    check(
        *g.finish(*g.op("GroupQueryAttention", *inputs, outputs=3, domain=MS, **heads, **settings))
    )


def step(
    g, *further, new=(4, 1), past=(0, 5), cache=np.float32, width=16, packed=False, **settings
):
    """`further` are the inputs from head_sink on."""
    inputs = [g.input(*[(1, n, size) for n in new]) for size in ([128] if packed else [64, 32, 32])]
    inputs += [None] * (3 - len(inputs))
    inputs += [g.input(*[(1, 2, n, width) for n in past], dtype=cache) for _ in "kv"]
    totals = np.add(new, past, dtype=np.int32)
    inputs += [g.input(*totals[:, None] - 1), g.input(*totals), None, None, None, None]
    return g.op("GroupQueryAttention", *inputs, *further, outputs=3, **HEADS, **settings)


@pytest.mark.parametrize("steps", [{}, {"new": (1,), "past": (639,)}])
@pytest.mark.parametrize("has_sinks", [True, False])
def test_sinks_and_smooth_softmax(has_sinks, steps):
    g = Graph()
    sinks = [np.array([0.5, -1, 7, 1], "f")] * has_sinks
    check(*g.finish(*step(g, *sinks, smooth_softmax=int(not has_sinks), **steps)))


@pytest.mark.parametrize("packed", [False, True])
def test_queries_and_keys_are_normalized(packed):
    g = Graph()
    weights = g.data((16,)), g.data((16,))
    results = step(g, None, None, None, *weights, packed=packed, k_norm_epsilon=0.5)
    model, feeds = g.finish(*results)
    present = check(model, feeds).replay(feeds[0])[results[1]]
    keys = (feeds[0]["x0"][..., 64:96] if packed else feeds[0]["x1"]).reshape(4, 2, 16)
    right = keys / np.sqrt((keys**2).mean(-1, keepdims=True) + 0.5) * weights[1]
    np.testing.assert_allclose(present[0], right.transpose(1, 0, 2), atol=1e-5)


@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("cache", "bits"), [(np.int8, 8), (np.uint8, 4)])
def test_a_quantized_cache(kind, cache, bits):
    g = Graph()
    shape = (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)
    scales = (g.random.uniform(3, 5, shape).astype("f") / 2**bits for _ in "kv")
    settings = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    check(*g.finish(*step(g, None, *scales, cache=cache, width=2 * bits, **settings)))


def test_an_fp8_cache_holds_the_rounded_keys():
    """onnxruntime has it only on a GPU, so the same step on rounded floats is the reference."""
    fp8, scale, sizes = ml_dtypes.float8_e4m3fn, np.array([0.5], "f"), {"new": (2,), "past": (3,)}
    g, settings = Graph(), {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR"}
    model, (feed,) = g.finish(*step(g, None, scale, scale, cache=fp8, **sizes, **settings))
    rounded = {n: (feed[n] / scale).astype(fp8).astype("f") * scale for n in ("x1", "x2")}
    rounded |= {n: feed[n].astype("f") * scale for n in ("x3", "x4")}
    g = Graph()
    twin = check(g.finish(*step(g, **sizes))[0], [feed | rounded], build=False)
    y, *caches = twin.replay(feed | rounded).values()
    check(model, [feed], expected=[[y, *((x / scale).astype(fp8) for x in caches)]])


@pytest.mark.parametrize(("batch", "short", "form"), [(1, 0, "layer"), (2, 9, "products")])
def test_only_a_prompt_without_padding_takes_the_layer(batch, short, form):
    g = Graph()
    inputs = [g.input((batch, 256, size), dtype=np.float16) for size in (64, 32, 32)]
    last = g.input(np.array([255, 255 - short][:batch], np.int32))
    results = g.op(
        "GroupQueryAttention", *inputs, None, None, last, np.int32(256), outputs=3, **HEADS
    )
    assert [pick.form for pick in check(*g.finish(*results)).picks] == [form]


@pytest.mark.parametrize(
    ("further", "settings", "cause"),
    [
        ([], {"sliding_window_cache": 1}, "sliding_window_cache is not supported"),
        ([], {"qk_output": 1}, "qk_output is not supported"),
        ([None] * 5 + [np.ones(1, np.int32)], {}, "query_seqlens is not supported"),
        ([None] * 3 + [np.ones(16, "f")], {}, "must be given together"),
        ([], {"k_quant_type": "PER_TENSOR"}, "needs a scale"),
        ([], {"width": 8}, "does not fit the new keys"),
    ],
)
def test_refusals(further, settings, cause):
    g = Graph()
    assert cause in refusal(*g.finish(*step(g, *further, **settings)))
