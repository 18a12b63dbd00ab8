import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.accuracy import fp16_ranges
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from tests.support.files import EXAMPLE, command, parse
from tests.support.graphs import Graph
from tests.support.harness import check, checked, layer_kinds, layers_of


def narrowed(case, precision="fp16", **settings):
    """The lowered model once it has passed the check, and the type that each node computes in."""
    model, feeds = case
    job = steps.load(model, Options(inputs=feeds, settings=Settings(precision, **settings)))
    lowered, plan = steps.build(job)
    report = checked(lowered, feeds, plan)
    assert report.passed, report.explain()
    structure = lowered.replayer.structure
    computing = (step for step in structure.steps if step.kind not in ("CAST", "CONSTANT"))
    return lowered, {s.layer.metadata: structure.dtypes[s.outputs[0]].name for s in computing}


def conv_relu():
    g = Graph(17)
    return g.finish(
        g.op("Relu", g.op("Conv", g.input((1, 3, 8, 8)), g.data((8, 3, 3, 3)), g.data((8,))))
    )


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_only_the_ends_are_cast(precision, dtype):
    lowered, types = narrowed(conv_relu(), precision)
    assert layer_kinds(lowered) == ["CAST", "CONVOLUTION", "ACTIVATION", "CAST"]
    assert set(types.values()) == {dtype}
    assert {
        port.dtype.name for port in (*lowered.signature.inputs, *lowered.signature.outputs)
    } == {"float32"}


@pytest.mark.parametrize("name", ["Conv", "Conv_0", "Co*_0"])
def test_the_user_keeps_nodes(name):
    lowered, types = narrowed(conv_relu(), keep_fp32=(name,))
    assert types == {"Conv_0": "float32", "Relu_1": "float16"}
    assert lowered.net.notes["Kept in FP32: that was asked for."] == ["Conv_0"]


def test_a_name_that_matches_nothing_is_a_mistake():
    with pytest.raises(o2t.UsageError, match="'Cnov'"):
        o2t.convert(conv_relu()[0], precision="fp16", keep_fp32=["Cnov"])


def test_what_overflows_stays_wide_through_shuffles():
    g = Graph()
    huge = g.op("Exp", g.op("Mul", g.input((4, 6)), 9.0))
    moved = g.op("Reshape", g.op("Transpose", huge), [-1])
    lowered, types = narrowed(g.finish(g.op("Tanh", g.op("Log", moved))))
    assert [name for name, dtype in types.items() if dtype == "float16"] == ["Mul_0", "Tanh_5"]
    assert "Exp_1" in lowered.net.notes["Kept in FP32: it would overflow on the check's inputs."]


def test_an_overflow_at_shapes_that_were_not_measured_is_measured_then(monkeypatch):
    measure, short = fp16_ranges.measure_ranges, [{"x": np.ones((2, 4), np.float32)}]
    monkeypatch.setattr(fp16_ranges, "measure_ranges", lambda c, more=short: measure(c, more))
    model = parse(
        "(float[length, 4] x) => (y)"
        " { a = Abs(x) s = ReduceSum(a, zero) m = Mul(s, k) y = Log(m) }",
        k=np.float32(2000),
        zero=np.int64([0]),
    )
    notes = o2t.convert(model, precision="fp16").report.notes
    assert [note.nodes for note in notes if "overflow" in note.text] == [("Mul:m", "Log:y")]


@pytest.mark.parametrize("token", [1, 102, 49_999])
def test_special_tokens_are_measured_though_random_ones_miss_them(token):
    table = Graph().data((50_000, 4))
    table[token] = 300
    model = parse(
        "(int64[1, length] ids) => (y) { e = Gather(table, ids) m = Mul(e, e) y = Sqrt(m) }",
        table=table,
    )
    lowered = steps.lower(steps.load(model, Options(settings=Settings("fp16"))))
    np.testing.assert_allclose(lowered.replay({"ids": np.int64([[token]])})["y"], 300)


def test_a_constant_that_would_vanish_stays_wide():
    g = Graph()
    x = g.input(np.array([0, 1, 2], np.float32))
    _, types = narrowed(g.finish(g.op("Div", x, g.op("Add", x, 1e-12))))
    assert set(types.values()) == {"float32"}


def test_sizes_and_positions_stay_exact():
    g = Graph()
    positions = g.op("Cast", g.input(np.arange(5000, 5006)), to=1)
    x = g.input((2, 6), (3, 6))
    half_size = g.op("Mul", g.op("Cast", g.op("Size", x), to=1), 0.5)
    _, types = narrowed(g.finish(g.op("Add", g.op("Mul", x, g.op("Sin", positions)), half_size)))
    assert (types["Sin_4"], types["Mul_3"], types["Add_6"]) == ("float32", "float32", "float16")


def test_an_attention_mask_does_not_force_fp32():
    g = Graph()
    hidden = g.op("Sub", 1.0, g.op("Cast", g.input(np.array([1, 1, 0, 1, 0])), to=1))
    scores = g.op("Add", g.input((3, 5)), g.op("Mul", hidden, np.finfo(np.float32).min))
    _, types = narrowed(g.finish(g.op("Softmax", scores)))
    assert (types["Add_3"], types["Softmax_4"]) == ("float16", "float16")


@pytest.mark.parametrize("fed", [False, True])
def test_a_query_that_sees_no_key_gives_zeros_as_in_fp32(fed):
    g = Graph()
    query, key, value = (g.input((1, 2, 16, 32)) for _ in range(3))
    mask = g.op("Where", g.operand(np.tri(16, k=-1, dtype=bool), fed), 0.0, -np.inf)
    scores = g.op("MatMul", query, g.op("Transpose", key, perm=[0, 1, 3, 2]))
    weights = g.op("Softmax", g.op("Add", scores, mask))
    y = g.op("MatMul", g.op("Where", g.op("IsNaN", weights), 0.0, weights), value)
    model, feeds = g.finish(y)
    lowered, types = narrowed((model, feeds))
    assert types["Softmax_4"] == "float16"
    assert not lowered.replay(feeds[0])[y][:, :, 0].any()


@pytest.mark.parametrize("shapes", [[(2, 2, 13, 32)], [(1, 2, 13, 32), (3, 2, 13, 32)]])
@pytest.mark.parametrize(("hidden", "sums"), [(0.0, 0), (-1e4, 1)])
def test_attention_has_one_factor_and_no_idle_mask(hidden, sums, shapes):
    g = Graph()
    query, key, value = (g.input(*shapes) for _ in range(3))
    scaled = (g.op("Mul", x, 0.42) for x in (query, g.op("Transpose", key, perm=[0, 1, 3, 2])))
    mask = np.triu(np.full((1, 1, 13, 13), hidden, np.float32), 1)
    weights = g.op("Softmax", g.op("Add", g.op("MatMul", *scaled), mask))
    lowered, _ = narrowed(g.finish(g.op("MatMul", weights, value)))
    operations = [layer.op.name for layer in layers_of(lowered, "ELEMENTWISE")]
    assert operations == ["PROD", *["SUM"] * sums]


def spelled_out_norm(dtype, centred):
    g = Graph(17)
    x = g.input((400 * g.data((3, 16))).astype(dtype))
    x = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1])) if centred else x
    squares = g.op("Pow", x, dtype(2)) if centred else g.op("Mul", x, x)
    root = g.op("Sqrt", g.op("Add", g.op("ReduceMean", squares, axes=[-1]), dtype(1e-4)))
    y = g.op("Div", x, root) if centred else g.op("Mul", x, g.op("Div", dtype(1), root))
    return g.finish(g.op("Tanh", y))


@pytest.mark.parametrize("centred", [True, False])
def test_a_half_model_gets_wide_statistics(centred):
    lowered = check(*spelled_out_norm(np.float16, centred))
    assert layer_kinds(lowered).count("CAST") == 2
    assert any("Computed in FP32" in note for note in lowered.net.notes)


def test_a_narrowed_model_keeps_wide_statistics():
    _, types = narrowed(spelled_out_norm(np.float32, True))
    assert [name for name, dtype in types.items() if dtype == "float16"] == ["Tanh_7"]


@pytest.mark.parametrize("form", ["QLinearConv", "ConvInteger", "Conv"])
def test_quantized_sums_in_half(form):
    g = Graph()
    x, w = g.input((1, 64, 6, 7), dtype=np.uint8), g.data((8, 64, 3, 3), np.int8)
    x_zero, w_zero = np.uint8(121), np.int8(0)
    if form == "Conv":
        y = g.op(form, g.op("DequantizeLinear", x, 0.02, x_zero), g.op("DequantizeLinear", w, 0.01))
    elif form == "ConvInteger":
        y = g.op("Cast", g.op(form, x, w, x_zero), to=1)
    else:
        y = g.op(form, x, 0.02, x_zero, w, 0.01, w_zero, 0.7, x_zero, np.arange(8, dtype=np.int32))
    lowered, _ = narrowed(g.finish(y))
    assert layers_of(lowered, "CONVOLUTION")[0].kernel.dtype == np.float16
    assert "Quantized sums are computed in FP16: faster, but not exact." in lowered.net.notes


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("op", ["Neg", "ReduceMax", "ReduceL2", "LpNormalization"])
def test_rounding_by_the_casts_alone_is_no_failure(op, precision):
    g = Graph()
    check(*g.finish(g.op(op, g.input((6, 9)))), settings=Settings(precision))


@pytest.mark.parametrize("op", ["Greater", "Less", "Equal", "LessOrEqual"])
def test_a_value_is_not_compared_with_its_own_rounding(op):
    g = Graph()
    x = g.input((6, 90))
    check(*g.finish(g.op(op, g.op("Relu", x), x)), exact=True, settings=Settings("fp16"))


def test_flags(tmp_path):
    args = "convert", EXAMPLE, "-o", tmp_path / "a.engine", "--shapes=image:1x5x6x3"
    result = command(*args, "--fp16", "--keep-fp32", "Relu,pad", "--verbose")
    assert "Kept in FP32: that was asked for. (pad, relu)" in result.stdout
    assert command(*args, "--fp16", "--bf16").exit_code == 2
