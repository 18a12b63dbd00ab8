"""QuantizeLinear and DequantizeLinear, alone and around products."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from onnx2trt_layers.quantization.native_layers import int8_convolution
from tests.support.graphs import BF16, Graph
from tests.support.harness import check, layer_kinds, layers_of, refusal, target
from tests.support.quantized import (
    EXACT,
    NATIVE,
    builds_int8_convolutions,
    dequantized_weights,
    middle,
    notes,
    scales,
    through,
)

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4]
needs_int8 = pytest.mark.skipif(not builds_int8_convolutions(), reason="no INT8 convolutions")


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((7,), {"axis": -2}), ((2, 3, 5), {"axis": 1, "block_size": 3})],
)
def test_round_trip(dtype, shape, attributes):
    g = Graph()
    parameters = scales(g, shape, 4 / 2 ** ml_dtypes.iinfo(dtype).bits), g.data(shape, dtype)
    quantized = g.op("QuantizeLinear", g.input((2, 7, 5)), *parameters, **attributes)
    check(*g.finish(g.op("DequantizeLinear", quantized, *parameters, **attributes)), exact=True)


def test_run_time_parameters_and_dynamic_blocks():
    g = Graph()
    x, scale = g.input((2, 7), (2, 12)), g.input(scales(g, (2, 2)), scales(g, (2, 3)))
    zero = g.input((2, 2), (2, 3), dtype=np.uint8)
    check(*g.finish(g.op("QuantizeLinear", x, scale, zero, block_size=4)), exact=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_float8_around_a_product(dtype):
    g = Graph()
    x = through(g, g.input((3, 8)), 0.004, np.zeros((), dtype))
    w = through(g, g.const(g.data((8, 5))), 0.01, np.zeros((), dtype))
    assert "exactly" in notes(check(*g.finish(g.op("MatMul", x, w))))


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_half_precision_around_a_convolution(dtype):
    g = Graph()
    scale, zero = np.asarray(2**-5, dtype), np.uint8(97)
    x = g.op("QuantizeLinear", g.input((1, 4, 6, 7), dtype=dtype), scale, zero)
    x = g.op("DequantizeLinear", x, scale, zero)
    w = g.op("DequantizeLinear", g.data((3, 4, 3, 3), np.int8), np.asarray(0.01, dtype))
    check(*g.finish(g.op("Conv", x, w, g.data((3,), dtype))))


def test_fp16_constants_get_onnxruntimes_levels():
    g = Graph()
    x, weights = g.input((64, 64), dtype=np.int8), g.const(g.data((64, 64), np.float16))
    levels = g.op("QuantizeLinear", weights, np.float16(0.0213), np.int8(0))
    check(*g.finish(g.op("Max", x, levels)), exact=True)


def test_the_output_type_needs_no_zero_point():
    g = Graph()
    x, int8 = g.input((3, 5)), helper.np_dtype_to_tensor_dtype(np.dtype(np.int8))
    outputs = (g.op("QuantizeLinear", x, 0.01, **given) for given in ({}, {"output_dtype": int8}))
    check(*g.finish(*outputs), exact=True)


def test_dynamic_quantization_of_any_range():
    g = Graph()
    data = g.data((4, 9))
    x = g.input(data, np.abs(data), -np.abs(data), np.zeros((2, 9), np.float32))
    check(*g.finish(*g.op("DynamicQuantizeLinear", x, outputs=3)), exact=True)


def test_another_zero_point_than_was_quantized_with():
    g = Graph()
    quantized = g.op("QuantizeLinear", g.input((3, 5)), 0.02, np.uint8(100))
    check(*g.finish(g.op("DequantizeLinear", quantized, 0.02, np.uint8(90))), exact=True)


def test_operators_that_move_quantized_elements():
    g = Graph()
    q = g.op("QuantizeLinear", g.input((2, 3, 4, 5)), 0.02, np.int8(-7))
    outputs = [
        g.op("Pad", q, [0, 0, 1, 0, 0, 0, 0, 2], fill, mode=mode)
        for fill, mode in ((None, "constant"), (np.int8(5), "constant"), (None, "reflect"))
    ]
    outputs += [g.op("Gather", q, [2, 0], axis=1), g.op("Concat", q, q, axis=2)]
    check(*g.finish(*outputs, g.op("Reshape", q, [6, 20])), exact=True)


def test_a_negative_scale_reverses_the_order():
    g = Graph()
    x = g.op("DequantizeLinear", g.input((1, 2, 4, 5), dtype=np.int8), -0.5)
    check(*g.finish(g.op("MaxPool", x, kernel_shape=[2, 2])), exact=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("gathers_first", [False, True])
def test_an_embedding_keeps_its_width_in_the_plan(gathers_first, dtype):
    g = Graph()
    table, ids = g.data((2000, 128), dtype), g.input(np.int64([[0, 1999, -5]]), np.int64([[7]]))
    if gathers_first:
        y = g.op("DequantizeLinear", g.op("Gather", table, ids), 0.02, dtype(9))
    else:
        y = g.op("Gather", g.op("DequantizeLinear", table, 0.02, dtype(9)), ids)
    assert len(check(*g.finish(y), exact=True).build()) < 2 * table.size


def test_a_failed_trial_build_prints_nothing(capfd):
    int8_convolution.probe(target)
    assert not capfd.readouterr().err


def holds_whole_numbers(layer):
    return np.array_equal(layer.kernel, np.rint(layer.kernel))


def test_asymmetric_convolution_sums_levels():
    g = Graph()
    x = through(g, g.input((1, 4, 6, 7), (2, 4, 5, 9)), 0.03, np.uint8(97))
    scale, zero = scales(g, 8, 0.04), np.zeros(8, np.int8)
    w = g.op("QuantizeLinear", g.data((8, 4, 3, 3)), scale, zero, axis=0)
    w = g.op("DequantizeLinear", w, scale, zero, axis=0)
    (layer,) = layers_of(check(*g.finish(g.op("Conv", x, w, pads=[1] * 4))), "CONVOLUTION")
    assert holds_whole_numbers(layer)


def symmetric_convolution(spatial=(6, 7), group=1, dtype=np.int8, requantize=True):
    g = Graph()
    x = through(g, g.input((1, 6, *spatial)), 0.03, middle(dtype))
    w = dequantized_weights(g, (6, 6 // group, *[3] * len(spatial)), axis=0)
    bias = g.random.integers(-9000, 9000, 6, np.int32)
    bias = g.op("DequantizeLinear", bias, np.float32([6e-5]), np.int32(0))
    y = g.op("Conv", x, w, bias, group=group, pads=[1, 1] * len(spatial))
    return g.finish(through(g, y, 0.03, middle(dtype)) if requantize else y)


SYMMETRIC = [
    {},
    {"dtype": np.uint8},
    {"group": 6, "requantize": False},
    {"spatial": (9,), "group": 2},
    {"spatial": (4, 5, 3)},
]


@pytest.mark.parametrize("form", SYMMETRIC)
def test_symmetric_convolution_takes_the_lowering_that_builds(form):
    lowered = check(*symmetric_convolution(**form))
    native = builds_int8_convolutions()
    assert ("QUANTIZE" in layer_kinds(lowered)) == ("natively" in notes(lowered)) == native


def test_the_exact_lowering_on_request():
    lowered = check(*symmetric_convolution(), settings=EXACT)
    assert "QUANTIZE" not in layer_kinds(lowered)
    assert "asked for" in notes(lowered)


def test_the_native_lowering_on_request():
    if builds_int8_convolutions():
        assert "natively" in notes(check(*symmetric_convolution(), settings=NATIVE))
    else:
        assert "cannot build INT8" in refusal(*symmetric_convolution(), settings=NATIVE)


@needs_int8
def test_native_qlinear_convs_meet_in_int8():
    g = Graph()
    x, zero = g.input((1, 4, 6, 7), dtype=np.int8), np.int8(0)
    for _ in range(2):
        w, bias = g.data((4, 4, 3, 3), np.int8), g.random.integers(-9000, 9000, 4, np.int32)
        x = g.op("QLinearConv", x, 0.1, zero, w, scales(g, 4, 0.002), zero, 0.1, zero, bias)
    assert len(layers_of(check(*g.finish(x)), "QUANTIZE")) == 2


@pytest.mark.parametrize("settings", [None, NATIVE])
@pytest.mark.parametrize("op", ["Gemm", "MatMul"])
def test_matrix_products_see_through_shuffles(op, settings):
    g = Graph()
    x = g.op("Flatten", through(g, g.input((3, 2, 8), (5, 2, 8)), 0.03, np.int8(0)))
    w = dequantized_weights(g, (6, 16), axis=0)
    if op == "Gemm":
        y = g.op(op, x, w, g.data((6,)), transB=1, alpha=0.5)
    else:
        y = g.op(op, x, g.op("Transpose", w))
    lowered = check(*g.finish(y), settings=settings)
    assert ("natively" if settings else "exactly") in notes(lowered)


def test_convolution_sees_through_pads_and_pools():
    g = Graph()
    x = g.op("Pad", through(g, g.input((1, 4, 6, 7)), 0.03, np.uint8(97)), [0, 0, 1, 2] * 2)
    y = g.op("Conv", g.op("MaxPool", x, kernel_shape=[2, 2]), dequantized_weights(g, (3, 4, 2, 2)))
    assert holds_whole_numbers(layers_of(check(*g.finish(y)), "CONVOLUTION")[0])


@pytest.mark.parametrize(
    ("w", "group", "axis"), [((8, 5, 2, 2), 1, 1), ((8, 3, 2, 2), 2, 1), ((8, 2, 2, 2), 8, 0)]
)
def test_conv_transpose_with_a_scale_for_each_output_channel(w, group, axis):
    g = Graph()
    x = through(g, g.input((1, 8, 4, 5)), 0.03, np.int8(0))
    weights, bias = dequantized_weights(g, w, axis), g.data((w[1] * group,))
    y = g.op("ConvTranspose", x, weights, bias, strides=[2, 2], group=group)
    assert "exactly" in notes(check(*g.finish(y)))


@pytest.mark.parametrize(
    ("zero", "axis"), [(np.int8(0), 1), (np.int16(0), 0), (None, 0)], ids=["summed", "16", "float"]
)
def test_convolutions_that_stay_in_real_numbers(zero, axis):
    """The scale follows a summed axis, the levels outgrow TF32, or the input is not quantized."""
    g = Graph()
    x = g.input((1, 128, 4, 5))
    x = x if zero is None else through(g, x, 4 / np.iinfo(zero.dtype).max, zero)
    y = g.op("Conv", x, dequantized_weights(g, (64, 128, 3, 3), axis))
    assert not notes(check(*g.finish(y)))


@pytest.mark.parametrize("op", ["QuantizeLinear", "DequantizeLinear"])
@pytest.mark.parametrize(
    ("scale", "attributes", "message"),
    [
        (0, {}, "the scale is zero"),
        (np.inf, {}, "the scale must be finite"),
        ([1, 2], {}, "the scale has 2 elements, but axis 1"),
        ([1, 2], {"axis": 2}, "axis 2 is out of range"),
        ([[1, 2]] * 3, {}, "must have one element, or be a vector"),
        ([[1, 2]] * 3, {"block_size": 2}, "blocks of 2 along axis 1"),
    ],
)
def test_bad_scales_name_the_node(op, scale, attributes, message):
    g = Graph()
    x = g.input((3, 5), dtype=np.float32 if op == "QuantizeLinear" else np.int8)
    refused = refusal(*g.finish(g.op(op, x, np.asarray(scale, np.float32), **attributes)))
    assert f"'{op}_0'" in refused
    assert message in refused


def test_a_pruned_channel_may_have_a_scale_of_zero():
    g = Graph()
    y = g.op("DequantizeLinear", g.input((2, 3), dtype=np.int8), [0.5, 0.0, 2.0])
    check(*g.finish(y), exact=True)
