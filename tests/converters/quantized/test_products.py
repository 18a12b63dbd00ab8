"""ConvInteger, MatMulInteger, QLinearConv and QLinearMatMul give onnxruntime's very bits."""

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph
from tests.support.harness import check, for_all, layer_kinds, layers_of, lower_for, refusal
from tests.support.quantized import EIGHT_BITS, EXACT, MICROSOFT, middle, notes, scales

SEEDS = st.integers(0, 2**16)
# The mixes of input and weight types that onnxruntime has kernels for.
REQUANTIZED_TYPES = st.sampled_from([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])


def draw_convolution(draw, g, x_type, w_type):
    """Gives the input's name, the weights and the attributes."""
    rank, groups = draw(st.integers(1, 3)), draw(st.integers(1, 3))

    def each(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, dilations, (channels, maps) = each(1, 3), each(1, 2), each(1, 3, 2)
    attributes = {"strides": each(1, 3), "group": groups}
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad == "NOTSET":
        attributes |= {"pads": each(0, 2, 2 * rank), "dilations": dilations}
    else:  # onnxruntime pads by a negative amount where the stride exceeds the kernel.
        attributes |= {"auto_pad": auto_pad, "strides": list(map(min, each(1, 3), kernel))}
    shape = (draw(st.integers(1, 2)), channels * groups, *each(5, 7))
    larger = [(shape[0] + 1, *shape[1:-1], shape[-1] + 3)] if draw(st.booleans()) else []
    x = g.input(shape, *larger, dtype=x_type)
    return x, g.data((maps * groups, channels, *kernel), w_type), attributes


def draw_matrices(draw, g, a_type, b_type):
    rows, inner, columns = (draw(st.integers(1, n)) for n in (5, 600, 6))
    a_batch, b_batch = draw(st.sampled_from([((), ()), ((2,), ()), ((2,), (2,)), ((2, 1), (3,))]))
    shapes = [(*a_batch, n, inner) for n in ([rows, rows + 2] if draw(st.booleans()) else [rows])]
    return g.input(*shapes, dtype=a_type), g.data((*b_batch, inner, columns), b_type)


@st.composite
def conv_integers(draw):
    g, x_type, w_type = Graph(seed=draw(SEEDS)), draw(EIGHT_BITS), draw(EIGHT_BITS)
    x, w, attributes = draw_convolution(draw, g, x_type, w_type)
    zeros = [g.operand(g.data((), t), draw(st.booleans())) for t in (x_type, w_type)]
    w = g.operand(w, draw(st.booleans()))
    y = g.op("ConvInteger", x, w, *zeros, **attributes)
    return g.finish(y)


@st.composite
def matmul_integers(draw):
    g, (a_type, b_type) = Graph(seed=draw(SEEDS)), draw(REQUANTIZED_TYPES)
    a, b = draw_matrices(draw, g, a_type, b_type)
    per_column = b.shape[-1:] if b.ndim == 2 and draw(st.booleans()) else ()
    zeros = g.data((), a_type), g.data(per_column, b_type)
    return g.finish(
        g.op("MatMulInteger", a, *(g.operand(v, draw(st.booleans())) for v in (b, *zeros)))
    )


@st.composite
def qlinear_convs(draw):
    g, (x_type, w_type) = Graph(seed=draw(SEEDS)), draw(REQUANTIZED_TYPES)
    x, w, attributes = draw_convolution(draw, g, x_type, w_type)
    per_channel = w.shape[:1] if draw(st.booleans()) else ()
    operands = [
        *(scales(g), g.data((), x_type)),
        *(w, scales(g, per_channel), np.full(per_channel, g.data((), w_type))),
        *(scales(g, around=0.08 * w[0].size ** 0.5), g.data((), x_type)),
        *([g.random.integers(-9000, 9000, len(w), np.int32)] if draw(st.booleans()) else []),
    ]
    fed = draw(st.sets(st.integers(0, 7), max_size=3))
    names = (g.operand(operand, index in fed) for index, operand in enumerate(operands))
    return g.finish(g.op("QLinearConv", x, *names, **attributes))


@st.composite
def qlinear_matmuls(draw):
    g, (a_type, b_type) = Graph(seed=draw(SEEDS)), draw(REQUANTIZED_TYPES)
    a, b = draw_matrices(draw, g, a_type, b_type)
    per_column = b.shape[-1:] if b.ndim == 2 and draw(st.booleans()) else ()
    operands = [
        *(scales(g), middle(a_type, draw(st.integers(-20, 20)))),
        *(b, scales(g, per_column), g.data(per_column, b_type)),
        *(scales(g, around=0.1 * b.shape[-2] ** 0.5), g.data((), a_type)),
    ]
    fed = draw(st.sets(st.integers(0, 6), max_size=3))
    names = (g.operand(operand, index in fed) for index, operand in enumerate(operands))
    return g.finish(g.op("QLinearMatMul", a, *names))


@for_all(conv_integers(), 50)
def test_any_conv_integer(case):
    check(*case, exact=True)


@for_all(matmul_integers(), 50)
def test_any_matmul_integer(case):
    check(*case, exact=True)


@for_all(qlinear_convs(), 50)
def test_any_qlinear_conv(case):
    check(*case, exact=True, settings=EXACT)


@for_all(qlinear_matmuls(), 50)
def test_any_qlinear_matmul(case):
    check(*case, exact=True)


def qlinear_conv(g, x, w, *, w_scale=0.01, y_scale=0.25, bias=None, **attributes):
    x_side = np.float32(0.02), np.uint8(121)
    w_side = np.asarray(w_scale, np.float32), np.uint8(133)
    y_side = np.float32(y_scale), np.uint8(121)
    return g.op("QLinearConv", x, *x_side, w, *w_side, *y_side, bias, **attributes)


def test_padding_stands_for_the_zero_point():
    g = Graph()
    x, w = g.input((1, 3, 6, 7), dtype=np.uint8), g.data((4, 3, 3, 3), np.uint8)
    bias = g.random.integers(-9000, 9000, 4, np.int32)
    requantized = qlinear_conv(g, x, w, bias=bias, pads=[1] * 4)
    sums = g.op("ConvInteger", x, w, np.uint8(117), np.uint8(140), pads=[1] * 4)
    check(*g.finish(requantized, sums), exact=True)


def test_ties_round_to_even_and_then_saturate():
    g = Graph()
    x = g.input(np.array([[[-128, -5, -3, -1, 1, 3, 5, 127]]], np.int8))
    one, zero = np.float32(1), np.int8(0)
    w = np.ones((1, 1, 1), np.int8)
    y = g.op("QLinearConv", x, one, zero, w, one, zero, np.float32(2), np.int8(101))
    right = np.array([[[37, 99, 99, 101, 101, 103, 103, 127]]], np.int8)
    check(*g.finish(y), expected=[[right]], exact=True, settings=EXACT)


def test_mixes_that_onnxruntime_lacks():
    """An int8 input, uint8 weights with a zero point for each channel, and a uint8 output."""
    g = Graph()
    x, w, zeros = g.data((1, 3, 5), np.int8), g.data((4, 3, 1), np.uint8), g.data((4,), np.uint8)
    one = np.float32(1)
    y = g.op("QLinearConv", g.input(x), one, np.int8(-3), w, one, zeros, one * 256, np.uint8(99))
    sums = (w[..., 0].astype(int) - zeros[:, None]) @ (x.astype(int) + 3)
    right = (np.rint(sums / 256) + 99).clip(0, 255).astype(np.uint8)
    check(*g.finish(y), expected=[[right]], exact=True)


def test_a_zero_point_for_each_row():
    g = Graph()
    a, b, zeros = g.data((3, 5), np.uint8), g.data((5, 3), np.int8), g.data((3,), np.uint8)
    right = (a.astype(np.int32) - zeros[:, None]) @ b
    check(*g.finish(g.op("MatMulInteger", g.input(a), b, zeros)), expected=[[right]], exact=True)


def test_channels_last():
    g = Graph()
    x, w = g.input((2, 6, 7, 3), dtype=np.uint8), g.data((4, 3, 3, 2), np.uint8)
    check(*g.finish(qlinear_conv(g, x, w, channels_last=1, **MICROSOFT)), exact=True)


def test_a_chain_stays_in_floats():
    g = Graph()
    x = g.op("QuantizeLinear", g.input((1, 3, 9, 8)), np.float32(0.02), np.uint8(121))
    x = qlinear_conv(g, x, g.data((4, 3, 3, 3), np.uint8))
    x = g.op("Pad", x, [0, 0, 1, 0, 0, 0, 0, 1], np.uint8(121))
    x = g.op("Transpose", g.op("MaxPool", x, kernel_shape=[2, 2]), perm=[0, 1, 3, 2])
    x = g.op("Resize", x, None, np.float32([1, 1, 2, 2]))
    x = qlinear_conv(g, x, g.data((5, 4, 1, 1), np.uint8))
    y = g.op("DequantizeLinear", x, np.float32(0.25), np.uint8(121))
    lowered = check(*g.finish(y), exact=True)
    assert "CAST" not in layer_kinds(lowered)
    assert {layer.op.name for layer in layers_of(lowered, "ELEMENTWISE")} == {
        "EQUAL",
        "DIV",
        "PROD",
    }


def test_dynamic_quantization_feeds_conv_integer():
    g = Graph()
    x, scale, zero = g.op("DynamicQuantizeLinear", g.input((1, 3, 6, 7), (2, 3, 5, 9)), outputs=3)
    sums = g.op("ConvInteger", x, g.data((4, 3, 3, 3), np.uint8), zero, np.uint8(128))
    y = g.op("Mul", g.op("Cast", sums, to=1), g.op("Mul", scale, 0.01))
    assert "CAST" not in layer_kinds(check(*g.finish(y), exact=True))


def large(g, shape):
    """Values near 255, whose sums are odd often enough to show a lost bit."""
    return g.random.integers(230, 256, shape, np.uint8)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("x", "w", "group"),
    [
        ((1, 40, 4, 5), (3, 40, 3, 3), 1),
        ((1, 400, 3, 4), (2, 400, 3, 3), 1),
        ((1, 80, 4, 5), (4, 40, 3, 3), 2),
        ((1, 1, 610), (2, 1, 600), 1),
    ],
)
def test_convolution_sums_past_2_to_the_24(x, w, group, fed):
    g = Graph()
    y = g.op("ConvInteger", g.input(large(g, x)), g.operand(large(g, w), fed), group=group)
    assert "several parts" in notes(check(*g.finish(y), exact=True))


def test_long_sums_of_dynamic_length():
    g = Graph()
    a = g.input(large(g, (3, 7)), large(g, (3, 5000)))
    b = g.input(large(g, (7, 2)), large(g, (5000, 2)))
    check(*g.finish(g.op("MatMulInteger", a, b)), exact=True)


@pytest.mark.parametrize("bias", [1000, 2**25 + 1])
def test_long_sums_with_a_bias(bias):
    g = Graph()
    x, w = g.input(large(g, (1, 150, 5, 6))), large(g, (3, 150, 3, 3))
    y = qlinear_conv(g, x, w, y_scale=90, bias=np.int32([bias, -bias, 0]))
    assert "several parts" in notes(check(*g.finish(y), exact=True))


def test_the_bound_comes_from_the_actual_weights():
    g = Graph()
    w = g.random.integers(-20, 21, (2, 512, 3, 3), np.int8)
    y = g.op("ConvInteger", g.input((1, 512, 3, 4), dtype=np.uint8), w)
    assert len(layers_of(check(*g.finish(y), exact=True), "CONVOLUTION")) == 1


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 3)])
@pytest.mark.parametrize(
    ("op", "x", "w"),
    [("ConvInteger", (1, 384, 3, 4), (1024, 384, 1, 1)), ("MatMulInteger", (3, 384), (384, 1024))],
)
def test_weights_keep_their_width_in_the_plan(op, x, w, dtype, zero):
    g = Graph()
    weights = g.data(w, dtype)
    y = g.op(op, g.input(x, dtype=np.uint8), weights, np.uint8(128), dtype(zero))
    assert len(check(*g.finish(y), exact=True).build()) < 2.5 * weights.size


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"y_scale": 0}, "the output's scale is zero"),
        ({"w_scale": 0}, "the scale of the weights is zero"),
        ({"w_scale": np.nan}, "the scale of the weights must be finite"),
        ({"w_scale": [0.1] * 3}, "the scale of the weights has 3 elements, but axis 0"),
        ({"y_scale": [0.1] * 4}, "the output's scale must have one element"),
        ({"bias": np.int32([1, 2])}, "there are 4 output channels"),
        ({"bias": np.float32([1, 2, 3, 4])}, "the bias must be int32"),
    ],
)
def test_bad_parameters_name_the_node(fault, message):
    g = Graph()
    x, w = g.input((1, 3, 6, 7), dtype=np.uint8), g.data((4, 3, 3, 3), np.uint8)
    refused = refusal(*g.finish(qlinear_conv(g, x, w, **fault)))
    assert "'QLinearConv_0'" in refused
    assert message in refused


def test_each_node_reports_its_lowering():
    g = Graph()
    x, w = g.input((1, 3, 6, 7), dtype=np.uint8), g.data((4, 3, 3, 3), np.uint8)
    ((text, nodes),) = lower_for(*g.finish(qlinear_conv(g, x, w))).net.notes.items()
    assert text.startswith("Quantized exactly")
    assert "symmetric" in text
    assert nodes == ["QLinearConv_0"]


def test_a_zero_point_for_each_row_of_each_matrix():
    g = Graph()
    a, b, zero = g.data((2, 3, 4), np.uint8), g.data((4, 5), np.uint8), g.data((2, 3, 1), np.uint8)
    right = (a.astype(np.int32) - zero) @ b.astype(np.int32)
    check(*g.finish(g.op("MatMulInteger", g.input(a), b, zero)), exact=True, expected=[[right]])
    assert "does not fit" in refusal(*g.finish(g.op("MatMulInteger", "x0", b, zero[:, :2])))
