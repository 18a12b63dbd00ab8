import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import onnx2trt_layers as o2t
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.target.target import Target
from tests.support.graphs import BF16, Graph
from tests.support.harness import check, check_with_ties, layers_of, lower_for, refusal, trt

FP8, FP4, MS = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, "com.microsoft"
K, N = 384, 200


def forms(lowered, choice="narrow weights"):
    return [pick.form for pick in lowered.picks if pick.choice == choice]


def forcing(form, **others):
    return Settings(forms={"narrow weights": form}, **others)


def n_bits(shapes, dtype=np.float16, block=32, zeros=False, bits=4, columns=N):
    g, blocks = Graph(), K // block
    operands = [
        g.data((columns, blocks, block * bits // 8), np.uint8),
        (g.data((columns, blocks)) / 2**bits / 10).astype(dtype),  # Of both signs.
        g.data((columns, -(-blocks * bits // 8)), np.uint8) if zeros else None,
    ]
    x = g.input(*[(*shape, K) for shape in shapes], dtype=dtype)
    sizes = {"K": K, "N": columns, "block_size": block, "bits": bits}
    model, feeds = g.finish(g.op("MatMulNBits", x, *operands, domain=MS, **sizes))
    model.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
        np.dtype(dtype)
    )
    return model, feeds


@pytest.mark.parametrize("form", ["fused", "separate", "by profile"])
@pytest.mark.parametrize(
    ("dtype", "block", "zeros"),
    [(np.float16, 32, False), (np.float16, 64, True), (np.float16, 128, True), (BF16, 32, False)],
)
def test_each_form_of_four_bits(form, dtype, block, zeros):
    model, feeds = n_bits([(1, 1), (2, 3), (3, 50)], dtype, block, zeros)
    assert forms(check(model, feeds, settings=forcing(form))) == [form]


@pytest.mark.parametrize(
    ("shapes", "options", "form"),
    [
        ([(1,)], {}, "fused"),
        ([(4, 16)], {"zeros": True, "columns": 202}, "fused"),
        ([(1, 1), (9, 1)], {}, "fused"),
        ([(5, 13)], {"zeros": True}, "separate"),
        ([(1,), (70,)], {}, "separate"),
        ([(1,)], {"dtype": np.float32, "zeros": True}, "separate"),
        ([(1,)], {"block": 16}, "separate"),
        ([(1,)], {"bits": 8, "zeros": True}, "separate"),
        ([(1,)], {"bits": 2}, "fused"),
    ],
)
def test_few_rows_are_fused(shapes, options, form):
    assert forms(check(*n_bits(shapes, **options))) == [form]


@pytest.mark.parametrize("rows", [1, 80])
@pytest.mark.parametrize("precision", [None, "bf16"])
@pytest.mark.parametrize("kind", ["int4", "uint4 by rows", "int8", "uint8 by rows", "one scale"])
def test_dequantized_weights(kind, precision, rows):
    g, by_rows = Graph(), kind.endswith("by rows")
    dtype = np.dtype("int8" if kind == "one scale" else kind.split()[0])
    codes, blocked = g.data((N, K) if by_rows else (K, N), dtype), "4" in kind
    shape = ((N, K // 64) if by_rows else (K // 64, N)) if blocked else (N,) * (kind != "one scale")
    scale = np.asarray(g.random.uniform(0.001, 0.004, shape), np.float32)
    zero = g.data(shape, dtype) if by_rows else None
    along = {"axis": int(by_rows), "block_size": 64} if blocked else {"axis": int(not by_rows)}
    weights = g.op("DequantizeLinear", codes, scale, zero, **along)
    y = g.op("Gemm", g.input((rows, K)), weights, transB=int(by_rows))
    lowered = check(*g.finish(y), settings=Settings(precision))
    assert forms(lowered) == ["fused" if rows == 1 and precision else "separate"]


def test_a_precision_narrows_the_product_of_an_fp32_model():
    lowered = check(*n_bits([(2,)], np.float32), settings=Settings("bf16"))
    assert [x.get_input(1).dtype for x in layers_of(lowered, "MATRIX_MULTIPLY")] == [trt.bfloat16]


def test_each_profile_gets_its_form_from_one_copy_of_the_weights():
    model, _ = n_bits([(1,), (200,)], columns=2**14)
    profiles = [{"max_shapes": {"x0": (200, K)}}, {"shapes": {"x0": (1, K)}}]
    engine = o2t.convert(model, profiles=profiles)
    assert forms(engine.report) == ["by profile"]
    is_fused = {
        name.endswith(b"Fc") for name in re.findall(rb"__myl_\w*?Cast[A-Za-z]+", engine.plan)
    }
    assert is_fused == {True, False}
    assert len(engine.plan) < 1.5 * K * 2**14 * (1 / 2 + 2 / 32)


def qdq(g, x, dtype, scale):
    parameters = scale, np.zeros((), dtype)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters), *parameters)


def quantized_product(dtype, real=np.float16, inner=K, columns=208, rows=((3, 5), (1, 1))):
    g = Graph()
    x = qdq(g, g.input(*[(*each, inner) for each in rows], dtype=real), dtype, real(0.03))
    codes = g.data((inner, columns), np.int8).astype(dtype)
    scale = g.random.uniform(0.001, 0.002, columns).astype(real)
    return g.finish(g.op("MatMul", x, g.op("DequantizeLinear", codes, scale)))


@pytest.mark.parametrize("dtype", [np.int8, FP8])
def test_eight_bit_products_of_an_fp16_model_stay_in_fp16(dtype):
    settings = Settings(forms={"quantization": "exact"} if dtype is FP8 else {})
    lowered = check_with_ties(*quantized_product(dtype), settings=settings)
    products = layers_of(lowered, "MATRIX_MULTIPLY")
    assert {layer.get_input(0).dtype for layer in products} == {trt.float16}


@pytest.mark.parametrize("form", ["native", "exact"])
@pytest.mark.parametrize("real", [np.float16, np.float32])
def test_fp8_weights_take_a_byte_each(form, real):
    model, feeds = quantized_product(FP8, real, 2048, 2048)
    lowered = check(model, feeds, settings=Settings(forms={"quantization": form}))
    assert forms(lowered, "quantization")[0] == form
    assert len(lowered.build()) < 1.25 * 2048**2


@pytest.mark.parametrize(("gpu", "form"), [("86", "exact"), ("89", "native")])
def test_fp8_is_native_only_for_gpus_that_have_it(gpu, form):
    lowered = lower_for(*quantized_product(FP8), target=Target(trt, (gpu,)))
    assert forms(lowered, "quantization") == [form]
    assert any("86 has no FP8" in note for note in lowered.net.notes) == (form == "exact")
    assert lowered.build()


@pytest.mark.parametrize("dtype", [np.int8, FP8])
@pytest.mark.parametrize("maps", [8, 256])
def test_convolutions_of_an_fp16_model(dtype, maps):
    g = Graph()
    x = g.input((2, 32, 7, 9), dtype=np.float16)
    for shape in ((maps, 32, 3, 3), (32, maps, 3, 3)):
        kernel = qdq(g, g.const(g.data(shape, np.float16) / 30), dtype, np.float16(0.001))
        x = g.op("Conv", qdq(g, x, dtype, np.float16(0.04)), kernel, g.data(shape[:1], np.float16))
    check_with_ties(*g.finish(x))


@pytest.mark.parametrize("per_channel", [False, True])
def test_modelopt_fp8_means_the_same_as_the_standard_nodes(per_channel):
    def linear(custom):
        g, operands = Graph(17 if custom else 21), []
        prefix, domain = ("TRT_FP8", "trt") if custom else ("", "")
        of_weights = np.linspace(0.004, 0.01, 16, dtype="f") if per_channel else np.float32(0.005)
        for x, scale in ((g.input((1, 32), (5, 32)), 0.004), (g.data((32, 16)), of_weights)):
            parameters = [scale, *([] if custom else [np.zeros(np.shape(scale), FP8)])]
            codes = g.op(f"{prefix}QuantizeLinear", x, *parameters, domain=domain)
            operands.append(g.op(f"{prefix}DequantizeLinear", codes, *parameters, domain=domain))
        return g.finish(g.op("MatMul", *operands))

    twin, (model, feeds) = check(*linear(False), build=False), linear(True)
    check(model, feeds, expected=[list(twin.replay(feed).values()) for feed in feeds])
    assert o2t.verify(model).reference.startswith("onnxruntime")
    assert o2t.convert(model).report.accuracy.passed


def nvfp4(g, x, axis=-1, **attributes):
    blocks, unit = {"axis": axis, "block_size": 16}, 1 / 256
    codes, scales = g.op(
        "TRT_FP4DynamicQuantize", x, unit, outputs=2, domain="trt", **blocks, **attributes
    )
    return g.op("DequantizeLinear", codes, g.op("DequantizeLinear", scales, unit), **blocks)


@pytest.mark.parametrize("axis", [-1, 0])
def test_modelopt_fp4(axis):
    g = Graph(23)
    x = g.data((3, 2, 16))
    x[0, 0] = 0
    scale = (abs(x).max(-1, keepdims=True) / 6 * 256).astype(FP8).astype("f") / 256
    right = np.divide(x, scale, where=scale > 0, out=0 * x).clip(-6, 6).astype(FP4) * scale
    x, right = (np.moveaxis(a.reshape(3, 32), -1, axis).astype("f") for a in (x, right))
    model, feeds = g.finish(nvfp4(g, g.input(x), axis))
    lowered = check(model, feeds, expected=[[right]])
    assert any("Blackwell" in note for note in lowered.net.notes)
    check(model, feeds, build=False)


def test_an_nvfp4_layer_keeps_its_weights_in_four_bits():
    g = Graph(23)
    scales = g.op("DequantizeLinear", g.random.uniform(1, 9, (2048, 128)).astype(FP8), 0.002)
    codes = (2 * g.data((2048, 2048))).clip(-6, 6).astype(FP4)
    weights = g.op("DequantizeLinear", codes, scales, axis=-1, block_size=16)
    model, _ = g.finish(g.op("Gemm", nvfp4(g, g.input((3, 2048))), weights, transB=1))
    assert len(o2t.convert(model).plan) < 2048**2


def test_other_scales_for_fp4_are_refused():
    g = Graph(23)
    y = nvfp4(g, g.input((1, 16)), scale_type=TensorProto.FLOAT16)
    assert "only FP8 scales" in refusal(*g.finish(y))
