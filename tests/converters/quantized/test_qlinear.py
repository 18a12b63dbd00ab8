"""What onnxruntime's quantizers emit in com.microsoft, and packed formats."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.graphs import Graph
from tests.support.harness import check, refusal
from tests.support.quantized import MICROSOFT, middle, scales

both_types = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def tensor(g, dtype, *shapes):
    """A fed tensor with its scale and zero point."""
    return g.input(*shapes, dtype=dtype), *parameters(g, dtype)


def parameters(g, dtype, around=0.02):
    return scales(g, around=around), middle(dtype, g.random.integers(-30, 30))


@both_types
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_binary(op, dtype):
    g = Graph()
    a, b = tensor(g, dtype, (2, 3, 4, 5), (1, 3, 6, 5)), tensor(g, dtype, (3, 1, 5))
    check(*g.finish(g.op(op, *a, *b, *parameters(g, dtype, 0.03), **MICROSOFT)))


@both_types
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 3], "pads": [1] * 4, "channels_last": 1}),
    ],
)
def test_unary(op, attributes, dtype):
    g = Graph()
    x = tensor(g, dtype, (2, 3, 6, 7), (1, 3, 8, 7))
    check(*g.finish(g.op(op, *x, *parameters(g, dtype, 0.01), **attributes, **MICROSOFT)))


def test_reduce_mean():
    g = Graph()
    x = g.data((2, 3, 5), np.uint8)
    sides = 0.5, np.uint8(100), 0.25, np.uint8(120)
    y = g.op("QLinearReduceMean", g.input(x), *sides, axes=[-1], keepdims=0, **MICROSOFT)
    right = (np.rint((x.mean(-1) - 100) * 2) + 120).clip(0, 255).astype(np.uint8)
    check(*g.finish(y), expected=[[right]], exact=True)


@both_types
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(opset, dtype):
    g = Graph()
    x, output = tensor(g, dtype, (2, 3, 5)), (np.float32(1 / 256), middle(dtype, -128))
    check(*g.finish(g.op("QLinearSoftmax", *x, *output, axis=1, opset=opset, **MICROSOFT)))


@both_types
def test_concat_and_where(dtype):
    g = Graph()
    a, b, output = tensor(g, dtype, (3, 5)), tensor(g, dtype, (3, 5)), parameters(g, dtype)
    joined = g.op("QLinearConcat", *output, *a, *b, axis=-1, **MICROSOFT)
    chosen = g.op("QLinearWhere", g.input((3, 5), dtype=bool), *a, *b, *output, **MICROSOFT)
    check(*g.finish(joined, chosen), exact=True)


@both_types
@pytest.mark.parametrize(("transposed", "requantized"), [(0, True), (1, True), (1, False)])
def test_qgemm(transposed, requantized, dtype):
    g = Graph()
    a = tensor(g, dtype, (9, 4) if transposed else (4, 9))
    b = g.data((5, 9) if transposed else (9, 5), np.int8), scales(g, 5), np.zeros(5, np.int8)
    c = g.random.integers(-9000, 9000, 5, np.int32)
    output = parameters(g, dtype, 0.1) if requantized else ()
    flags = {"transA": transposed, "transB": transposed, "alpha": 0.75}
    check(*g.finish(g.op("QGemm", *a, *b, c, *output, **flags, **MICROSOFT)), exact=True)


@both_types
@pytest.mark.parametrize("columns", [(), (5,)])
def test_products_with_float_results(columns, dtype):
    g = Graph()
    b, scale, zero = g.data((9, 5), dtype), scales(g, columns), g.data(columns, dtype)
    a, a_scale, a_zero = tensor(g, np.uint8, (2, 3, 9))
    bias = g.data((5,))
    fused = g.op("MatMulIntegerToFloat", a, b, a_scale, scale, a_zero, zero, bias, **MICROSOFT)
    x = g.input((2, 3, 9), (1, 7, 9))
    dynamic = g.op("DynamicQuantizeMatMul", x, b, scale, zero, bias, **MICROSOFT)
    check(*g.finish(fused, dynamic))


@both_types
@pytest.mark.parametrize("columns", [(), (24,)])
def test_attention(columns, dtype):
    g = Graph()
    x, x_scale, x_zero = tensor(g, np.uint8, (2, 5, 8), (2, 3, 8))
    weights, scale, zero = g.data((8, 24), dtype), scales(g, columns, 0.003), g.data(columns, dtype)
    operands = x, weights, g.data((24,)), x_scale, scale, g.input(np.int32([3, 2])), x_zero, zero
    check(*g.finish(g.op("QAttention", *operands, num_heads=2, **MICROSOFT)))


@both_types
def test_embed_layer_normalization(dtype):
    g = Graph()
    ids, segments, mask = (g.input(g.random.integers(0, n, (2, 5), np.int32)) for n in (20, 2, 2))
    tables = [g.data(shape, dtype) for shape in [(20, 8), (6, 8), (2, 8), (8,), (8,)]]
    scale, zero = zip(*(parameters(g, dtype) for _ in tables), strict=True)
    operands = ids, segments, *tables, mask, *scale, *zero
    outputs = g.op("QEmbedLayerNormalization", *operands, outputs=2, epsilon=1e-5, **MICROSOFT)
    check(*g.finish(*outputs))


@both_types
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_lstm(direction, count, dtype):
    g = Graph()
    x, h = g.input((5, 2, 6), (3, 2, 6)), g.input((count, 2, 8))
    w, r = (g.data((count, rows, 32), dtype) for rows in (6, 8))
    floats = g.data((count, 64)), None, h, None, g.data((count, 24))
    shapes = (count,), (count, 32)
    sides = [v for s in shapes for v in (scales(g, s, 0.004), np.full(s, middle(dtype)))]
    attributes = {"hidden_size": 8, "direction": direction, **MICROSOFT}
    check(
        *g.finish(*g.op("DynamicQuantizeLSTM", x, w, r, *floats, *sides, outputs=3, **attributes))
    )


def matmul_n_bits(g, *, bits=4, zeros=None, dtype=np.float32, k=40, n=6, groups=None, **attributes):
    blocks = -(-k // 16)
    zero = {
        None: None,
        "packed": g.data((n, -(-blocks * bits // 8)), np.uint8),
        "float": g.random.uniform(6, 9, (n, blocks)).astype(dtype),
    }[zeros]
    b, scale = g.data((n, blocks, 2 * bits), np.uint8), g.data((n, blocks), dtype) / 16
    x, bias = g.input((2, 3, k), (1, 5, k), dtype=dtype), g.data((n,), dtype)
    attributes |= {"K": k, "N": n, "bits": bits, "block_size": 16, **MICROSOFT}
    return g.finish(g.op("MatMulNBits", x, b, scale, zero, groups, bias, **attributes))


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"zeros": "packed"},
        {"zeros": "float"},
        {"zeros": "packed", "bits": 8},
        {"zeros": "packed", "bits": 2},
        {"dtype": np.float16},
        {"accuracy_level": 4},
    ],
)
def test_matmul_n_bits(form):
    check(*matmul_n_bits(Graph(), **form))


def test_reordered_blocks_are_refused():
    assert "g_idx" in refusal(*matmul_n_bits(Graph(), groups=np.arange(40, dtype=np.int32) % 3))


def test_four_bit_weights_stay_narrow_in_the_plan():
    lowered = check(*matmul_n_bits(Graph(), zeros="packed", k=1024, n=1024))
    assert len(lowered.build()) < 1.5 * 1024 * 1024


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(dtype, has_zeros):
    g = Graph()
    per_element = 2 if dtype == np.uint8 else 1
    data, zeros = g.data((7, 32 // per_element), dtype), g.data((7, 2 // per_element), dtype)
    operands = (
        data,
        g.input(np.int64([[6, 0, -2]])),
        scales(g, (7, 2)),
        zeros if has_zeros else None,
    )
    check(*g.finish(g.op("GatherBlockQuantized", *operands, block_size=16, **MICROSOFT)))


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *[("q4_0", 18), ("q4_1", 20), ("q5_0", 22), ("q5_1", 24)],
        *[("q8_0", 34), ("q8_1", 36), ("iq4_nl", 18), ("mxfp4", 17)],
    ],
)
def test_dequantize_packed(name, size):
    g = Graph(opset=29)
    blocks = g.data((4, size), np.uint8)
    blocks[:, [1, 3]] &= 0xBF  # Finite float16 scales.
    x = g.input(blocks.ravel())
    check(*g.finish(g.op("DequantizePacked", x, format=f"gguf:{name}", shape=[2, 64])))


def test_other_packed_formats_are_refused():
    g = Graph(opset=29)
    y = g.op("DequantizePacked", g.input((84,), dtype=np.uint8), format="gguf:q2_k", shape=[256])
    assert "'gguf:q2_k' is not supported" in refusal(*g.finish(y))
