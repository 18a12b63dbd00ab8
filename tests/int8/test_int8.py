import re
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import onnx2trt_layers as o2t
from onnx2trt_layers.api import engine_for
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.profiles import ShapeRequest
from tests.support.files import command, parse, save
from tests.support.graphs import Graph
from tests.support.quantized import builds_int8_convolutions


def classifier(opset=21, batches=(1, 2), dtype=np.float32):
    g = Graph(opset)

    def weights(*shape):
        return (g.data(shape) / 6).astype(dtype)

    x = g.input(*((n, 4, 6, 6) for n in batches), dtype=dtype, name="x")
    y = g.op("Relu", g.op("Conv", x, weights(8, 4, 3, 3), weights(8), pads=[1] * 4))
    y = g.op("Add", g.op("Conv", y, weights(8, 8, 3, 3), pads=[1] * 4), y)
    y = g.op("Flatten", g.op("GlobalAveragePool", y))
    return g.finish(g.op("Gemm", y, weights(5, 8), weights(5), transB=1))[0]


def pictures(count=8, dtype=np.float32):
    return [
        {"x": x.astype(dtype)} for x in np.random.default_rng(1).normal(size=(count, 1, 4, 6, 6))
    ]


def int8(model, samples, options=None, **changes):
    options = replace(
        options or Options(), inputs=samples, int8=True, **{"verify": False, **changes}
    )
    return engine_for(steps.load(model, options))


def outputs(model, samples):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = model if isinstance(model, bytes) else model.SerializeToString()
    session = onnxruntime.InferenceSession(content, options)
    return np.concatenate([session.run(None, sample)[0] for sample in samples]).astype(np.float64)


def notes(engine):
    return " ".join(note.text for note in engine.report.notes)


def test_the_pattern_is_the_one_that_tensorrt_fuses():
    engine = int8(classifier(), pictures(), verify=True)
    assert engine.report.accuracy.passed
    graph = onnx.load_from_string(engine.quantized_model).graph
    stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    writers = {node.output[0]: node for node in graph.node}
    for node in (node for node in graph.node if node.op_type in ("Conv", "Gemm")):
        x, weights = (writers[name] for name in node.input[:2])
        assert x.op_type == weights.op_type == "DequantizeLinear"
        assert stored[weights.input[1]].shape == stored[weights.input[0]].shape[:1]
        for zero in (stored[x.input[2]], stored[weights.input[2]]):
            assert zero.dtype == np.int8
            assert not zero.any()
        assert all(stored[bias].dtype == np.float32 for bias in node.input[2:])
    residual = next(node for node in graph.node if node.op_type == "Add")
    assert [writers[name].op_type for name in residual.input] == ["Conv", "DequantizeLinear"]
    assert writers[graph.output[0].name].op_type == "Gemm"
    assert ("will not be faster" in notes(engine)) != builds_int8_convolutions()


def test_the_distance_is_measured_on_samples_that_calibration_did_not_see():
    samples = pictures()
    samples[3] = {"x": samples[3]["x"] * 30}  # Calibrated on, it would be within the range.
    engine = int8(classifier(), samples)
    report, held_out = engine.report.int8, samples[3::4]
    got, right = outputs(engine.quantized_model, held_out), outputs(classifier(), held_out)
    assert (report.calibration_samples, report.held_out_samples) == (6, 2)
    (found,) = report.outputs
    assert found.max_abs == pytest.approx(np.abs(got - right).max(), 1e-4)
    assert found.relative_l2 == pytest.approx(
        np.linalg.norm(got - right) / np.linalg.norm(right), 1e-4
    )
    assert found.relative_l2 > 0.5
    assert found.top1 == np.mean(got.argmax(1) == right.argmax(1))
    assert "A lower --max-error" in notes(engine)


def with_an_outlier():
    """One large input of the second product, which its weights ignore, takes up the whole range."""
    g = Graph()
    y = g.op("MatMul", g.input((4, 8), name="x"), g.data((8, 8)) / 3)
    y = g.op("Add", y, np.float32([500] + [0] * 7))
    y = g.op("MatMul", y, g.data((8, 8)) * np.float32([0] + [0.3] * 7)[:, None])
    return g.finish(g.op("MatMul", y, g.data((8, 8)) / 3))[0], [
        {"x": g.data((4, 8))} for _ in range(16)
    ]


def test_max_error_leaves_the_sensitive_node_in_float():
    model, samples = with_an_outlier()
    engine = int8(model, samples, verify=True, max_error=0.5)
    assert engine.report.int8.float_nodes == ("MatMul_2",)
    assert engine.report.int8.int8_nodes == ("MatMul_0", "MatMul_3")
    errors = outputs(engine.quantized_model, samples[3::4]) - outputs(model, samples[3::4])
    assert np.abs(errors).max() <= 0.5


def test_a_limit_that_no_int8_node_meets_gives_a_float_engine():
    engine = int8(*with_an_outlier(), verify=True, max_error=0.005)
    assert engine.quantized_model is None
    assert "this is a float engine" in notes(engine)


def test_keep_fp32_keeps_nodes_from_it():
    options = Options().with_settings(keep_fp32=("Conv_0", "Gemm"))
    assert int8(classifier(), pictures(), options).report.int8.int8_nodes == ("Conv_2",)


def in_constant_nodes(model):
    """As Paddle exports it, and with no names."""
    graph = model.graph
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    nodes += graph.node
    for node in nodes:
        node.name = ""
    return helper.make_model(
        helper.make_graph(nodes, "g", graph.input, graph.output),
        opset_imports=model.opset_import,
        ir_version=7,
    )


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (in_constant_nodes(classifier(opset=11)), np.float32),
        (classifier(opset=17, dtype=np.float16), np.float16),
    ],
    ids=["opset 11", "fp16"],
)
def test_models_as_exporters_leave_them(model, dtype):
    report = int8(model, pictures(dtype=dtype)).report.int8
    assert len(report.int8_nodes) == 3
    assert report.outputs[0].relative_l2 < 0.05


def rows(g, count=16):
    return [{"x": g.data((4, 8))} for _ in range(count)]


def test_a_model_may_hold_the_names_that_the_quantizer_would_make_up():
    g = Graph()
    weights, samples = g.data((8, 8)), rows(g)
    text = "(float[4,8] x) => (float[4,8] y) {{ a = MatMul(x, w)  y = Sum(a, {}) }}"

    def quantized(names):
        terms = {name: g.data(8) for name in names}
        engine = int8(parse(text.format(", ".join(names)), w=weights, **terms), samples)
        assert engine.report.int8.outputs[0].relative_l2 < 0.02
        return onnx.load_from_string(engine.quantized_model)

    graph = quantized(["b"]).graph
    made_up = {name for node in graph.node for name in node.input} - {"x", "a", "b"}
    assert "w_scale" in made_up
    onnx.checker.check_model(quantized([*sorted(made_up), "peak", "magnitudes"]), full_check=True)


def test_nodes_may_share_a_name():
    g = Graph()
    y = g.input((4, 8), name="x")
    for _ in range(3):
        y = g.op("MatMul", y, g.data((8, 8)))
    for node, name in zip(g.nodes, ["same", "same", "same_1"], strict=True):
        node.name = name
    assert len(set(int8(g.finish(y)[0], rows(g)).report.int8.int8_nodes)) == 3


@pytest.mark.parametrize(
    ("reader", "keep", "stored"),
    [
        ("MatMul(a, w)", (), ["int8"]),
        ("Gemm<transB = 1>(a, w)", (), ["int8", "int8"]),
        ("Gemm<transB = 1>(a, w)", ("Gemm",), ["float32", "int8"]),
        ("Gather(w, ids)", (), ["float32", "int8"]),
        (
            "If(flag) <then_branch = t () => (float[4,8] p) { p = MatMul(a, w) },"
            "else_branch = e () => (float[4,8] q) { q = Neg(a) }>",
            (),
            ["float32", "int8"],
        ),
    ],
)
def test_tied_weights(reader, keep, stored):
    g = Graph()
    weights = g.data((8, 8)) * np.float32([1, 30] * 4)  # The wrong axis would lose every other row.
    text = "(float[4,8] x, int64[4] ids, bool flag) => (float[4,8] a, float[4,8] y)"
    model = parse(f"{text} {{ a = MatMul(x, w)  y = {reader} }}", w=weights)
    samples = [each | {"ids": np.arange(4), "flag": np.array(True)} for each in rows(g, 32)]
    engine = int8(model, samples, Options().with_settings(keep_fp32=keep), verify=True)
    assert all(each.relative_l2 < 0.05 for each in engine.report.int8.outputs)
    graph = onnx.load_from_string(engine.quantized_model).graph
    arrays = map(numpy_helper.to_array, graph.initializer)
    assert sorted(each.dtype.name for each in arrays if each.ndim == 2) == stored


def test_small_and_pruned_channels_in_fp16():
    g = Graph()
    weights = np.float16(g.data((8, 4)) * [1, 0, 3e-3, 1])
    y = g.op("MatMul", g.input((4, 8), dtype=np.float16, name="x"), weights)
    samples = [{"x": g.data((4, 8), np.float16)} for _ in range(16)]
    model = g.finish(y)[0]
    got, right = (
        outputs(each, samples[:3]) for each in (int8(model, samples).quantized_model, model)
    )
    assert np.all(np.abs(got - right).max(0) <= 0.05 * np.abs(right).max(0))


def test_an_engine_that_is_grossly_wrong_fails_and_says_the_way_out(tmp_path):
    model, samples = with_an_outlier()
    np.save(tmp_path / "x.npy", np.concatenate([sample["x"] for sample in samples]))
    words = "convert", save(model, tmp_path), "--int8", "--inputs", tmp_path / "x.npy"
    result = command(*words)
    assert result.exit_code == 3
    assert "Give --max-error" in " ".join(result.stderr.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "x.npy"]
    assert command(*words, "--max-error", "0.5").exit_code == 0


@pytest.mark.parametrize(
    "choice",
    [
        "y = ArgMax<axis = 1>(s)",
        "y = Greater(s, zero)",
        "v, i = TopK(s, one)  y = Gather(table, i)",
        "m = Greater(s, zero)  i = NonZero(m)  y = Cast<to = 1>(i)",
    ],
)
def test_a_choice_is_judged_by_the_floats_before_it(choice):
    """Rounding hides the second column of `x`, which alone decides."""
    samples = [{"x": np.float32([[1, 1e-3]])}] * 4
    stored = {"zero": np.float32(0), "one": np.int64([1]), "table": np.float32([-5, 5, 9])}
    model = partial(parse, f"(float[1,2] x) => (y) {{ s = MatMul(x, w)  {choice} }}", **stored)
    tie = int8(model(w=np.float32([[1, 1, 0], [0, 1, 1]])), samples, verify=True)
    assert tie.report.int8.outputs[0].relative_l2 > 0.5
    with pytest.raises(o2t.AccuracyError, match="INT8 moves 's'"):
        int8(model(w=np.float32([[0, 0, 0], [1, 2, 3]])), samples, verify=True)


def test_a_scaled_bias_keeps_its_scale():
    g = Graph()
    y = g.op("MatMul", g.input((4, 8), name="x"), g.data((8, 8)))
    model = g.finish(g.op("Gemm", y, g.data((8, 3)), g.data(3), beta=50.0))[0]
    report = int8(model, rows(g)).report.int8
    assert len(report.int8_nodes) == 2
    assert report.outputs[0].relative_l2 < 0.05


@pytest.mark.parametrize(
    ("batches", "asked", "count"), [((1, 2), None, 16), ((2,), None, 8), ((1, 2), 4, 4)]
)
def test_one_file_of_many_samples_is_cut_into_batches(batches, asked, count):
    stacked = {"x": np.concatenate([each["x"] for each in pictures(16)])}
    profiles = (ShapeRequest.of(asked and {"x": (asked, 4, 6, 6)}),)
    report = int8(classifier(batches=batches), stacked, profiles=profiles).report.int8
    assert report.calibration_samples + report.held_out_samples == count


def test_the_ranges_cover_every_sample():
    samples = pictures(20)
    samples[9] = {"x": np.repeat(samples[9]["x"], 40, 0)}
    assert int8(classifier(), samples).profiles[0].shapes["x"].max[0] >= 40


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (None, "needs samples"),
        (pictures(1), "at least 2"),
        ([*pictures(3), {"x": np.zeros((1, 4, 5, 6), "f")}], "does not fit 'x'"),
        ([{"x": np.full((1, 4, 6, 6), np.inf, "f")}] * 4, "NaN or infinity"),
    ],
)
def test_unfit_samples_are_refused(samples, message):
    with pytest.raises(o2t.UsageError, match=message):
        int8(classifier(), samples)


def test_a_model_without_weights_is_refused():
    g = Graph()
    with pytest.raises(o2t.UsageError, match="nothing to quantize"):
        int8(g.finish(g.op("Relu", g.input((1, 4, 6, 6), name="x")))[0], pictures())


def test_the_cache_knows_the_samples_and_a_quantized_model_needs_none(tmp_path):
    first, again, other = (int8(classifier(), pictures(n), cache=tmp_path) for n in (8, 8, 40))
    assert [each.report.cached for each in (first, again, other)] == [False, True, False]
    assert (again.quantized_model, again.report.int8) == (first.quantized_model, first.report.int8)
    assert "quantized already" in notes(int8(first.quantized_model, None))


def test_one_command(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for number, sample in enumerate(pictures()):
        np.save(folder / f"{number}.npy", sample["x"])
    result = command(
        "convert", save(classifier(), tmp_path), "--int8", "--fp16", "--inputs", folder
    )
    assert result.exit_code == 0, result.stderr
    assert re.search(r"did not see:\n.*top-1 agreement\n.* 100%\n", result.stdout)
    assert o2t.load_engine(tmp_path / "model.engine").precision.endswith("fp16")
    assert o2t.verify(tmp_path / "model.int8.onnx", inputs=pictures(1)).passed


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(classifier(), tmp_path, "m.onnx")
    np.save("x.npy", np.concatenate([sample["x"] for sample in pictures()]))
    return tmp_path


def test_it_replaces_only_a_quantized_model_of_its_own(folder):
    words = "convert", "m.onnx", "--int8", "--inputs", "x.npy", "--no-verify"
    (folder / "m.int8.onnx").write_text("published")
    assert "not an unedited model" in command(*words).stderr
    assert (folder / "m.int8.onnx").read_text() == "published"
    for _ in range(2):
        assert command(*words, "--triton", "repository").exit_code == 0
    assert onnx.load("repository/m/1/model.plan.int8.onnx").graph.node


def test_a_wrong_pass_fails_the_check():
    def to_sigmoid(graph):
        next(node for node in graph.nodes if node.op == "Relu").op = "Sigmoid"

    with pytest.raises(o2t.AccuracyError, match="One of your passes"):
        o2t.convert(classifier(), int8=True, inputs=pictures(), passes=[to_sigmoid])


def test_the_printed_verify_command_does_not_repeat_a_pass(folder):
    (folder / "edit.py").write_text(
        "import onnx2trt_layers\n@onnx2trt_layers.graph_pass\n"
        "def rename(graph):\n    graph.tensors()['Flatten_5_out0'].name = 'features'\n"
    )
    result = command("convert", "m.onnx", "--int8", "--inputs", "x.npy", "--plugin", "edit.py")
    assert result.exit_code == 0
    assert ("--skip-pass rename" in result.stdout) == ("onnx2trt-layers verify" in result.stdout)


def test_the_distance_from_the_float_model_counts_a_narrow_precision():
    plain, narrow = (
        int8(classifier(), pictures(), Options().with_settings(precision=precision)).report.int8
        for precision in (None, "bf16")
    )
    assert narrow.outputs[0].max_abs != plain.outputs[0].max_abs
