"""Inputs that cannot tell right from wrong: other ones are drawn, or the check says so."""

import json

import numpy as np
import pytest

import onnx2trt_layers
from benchmarks.planted import mistakes
from onnx2trt_layers.accuracy.inputs import sample_set
from onnx2trt_layers.testing import assert_matches_onnxruntime
from tests.support.files import command, parse, save
from tests.support.graphs import Graph

#: The logistic map, whose errors double in each trip.
CHAOS = parse(
    """(float[50] x) => (y) <int64 trips = {80}, bool go = {1}> {
        s = Sigmoid(x)
        y = Loop(trips, go, s) <body = b (int64 i, bool c, float[50] v) => (bool d, float[50] w) {
            rate = Constant<value_float = 9.0>()
            d = Identity(c) p = Mul(v, rate) w = Sin(p) }> }"""
)


def sharp_attention(layers=24):
    """As T5's decoder, it does not scale its scores, and so is chaotic on states of deviation 1."""
    g = Graph()
    x, states = g.input((1, 32, 64)), g.input((1, 128, 64))
    keys = g.op("Transpose", g.op("MatMul", states, g.data((64, 64)) / 5), perm=[0, 2, 1])
    for _ in range(layers):
        query = g.op(
            "MatMul", g.op("LayerNormalization", x, np.ones(64, "f")), g.data((64, 64)) / 5
        )
        mixed = g.op("MatMul", g.op("Softmax", g.op("MatMul", query, keys)), states)
        x = g.op("Add", g.op("MatMul", mixed, g.data((64, 64))), x)
    return g.finish(x)


def test_a_chaotic_model_is_checked_on_calmer_inputs():
    report = onnx2trt_layers.convert(sharp_attention()[0], precision="fp16").report.accuracy
    assert report.passed
    assert max(run.outputs[0].relative_l2 for run in report.comparisons) < 0.05


def test_on_your_own_chaotic_inputs_it_is_judged_in_parts():
    model, feeds = sharp_attention()
    report = onnx2trt_layers.verify(model, precision="fp16", inputs=feeds)
    assert report.passed
    assert report.comparisons[0].outputs[0].doubt
    assert "in parts" in [run.variant for run in report.further]


def test_rows_that_fp16_picks_otherwise_raise_no_alarm():
    g = Graph()
    scores = g.op("Add", g.op("MatMul", g.input((2100, 16)), g.data((16, 8)) * 2e-5), -4.6)
    _, best = g.op("TopK", g.op("ReduceMax", scores, [1], keepdims=0), [100], outputs=2)
    model, _ = g.finish(g.op("Sigmoid", g.op("Gather", g.data((2100, 4)), best)))
    report = onnx2trt_layers.convert(model, precision="fp16").report.accuracy
    assert report.passed
    assert report.comparisons[0].outputs[0].explained["after a near tie"] > 300


def test_a_fault_behind_an_output_that_is_always_zero_is_found():
    model = parse(
        "(float[5, 4] x) => (y) <float k = {9}> { t = Tanh(x) s = Sub(t, k) y = Relu(s) }"
    )
    wrong = mistakes.planted("Tanh", mistakes.two_percent, bool)
    assert onnx2trt_layers.verify(model).passed
    assert onnx2trt_layers.verify(model, converters=wrong).outcome == "failed"


def test_larger_inputs_wake_a_model():
    model = parse("(float[5, 4] x) => (y) <float k = {9}> { s = Sub(x, k) y = Relu(s) }")
    report = onnx2trt_layers.verify(model)
    assert (report.passed, report.warnings) == (True, ())


def test_what_nothing_can_show_is_inconclusive_and_still_written(tmp_path):
    result = command("convert", save(CHAOS, tmp_path))
    assert result.exit_code == 0
    assert (tmp_path / "model.engine").exists()
    assert "inconclusive" in result.stdout
    assert "--inputs would settle it" in result.stdout
    assert " ok" not in result.stdout
    accuracy = json.loads(command("convert", tmp_path / "model.onnx", "--json").stdout)["accuracy"]
    assert (accuracy["passed"], accuracy["outcome"]) == (False, "inconclusive")
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_matches_onnxruntime(CHAOS)


@pytest.mark.parametrize(
    "nodes", ["f = Cast<to = 1>(s) d = Sub(f, one)", "f = Sub(s, unit) d = Cast<to = 1>(f)"]
)
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_default_ranges_avoid_a_size_at_which_the_model_divides_by_zero(nodes, precision):
    model = parse(
        f"""(float[1, 1, h, w] x, float[1, 4, 4, 2] p) => (y)
        <float one = {{1}}, int64 unit = {{1}}> {{
            s = Shape<start = 3>(x) {nodes} grid = Div(p, d)
            y = GridSample<align_corners = 1>(x, grid)
        }}"""
    )
    report = onnx2trt_layers.convert(
        model, precision=precision, max_shapes={"x": (1, 1, 9, 9)}
    ).report
    assert report.inputs[0].shapes.min == (1, 1, 1, 2)
    assert report.accuracy.passed


@pytest.mark.gpu
@pytest.mark.parametrize(
    "nodes", ["y = Tanh(x)", "m = ReduceMean<axes = [0]>(x) s = Add(x, m) y = Tanh(s)"]
)
def test_large_batches_are_checked_whether_or_not_their_rows_meet(monkeypatch, nodes):
    monkeypatch.setattr(sample_set, "_CHEAP", 0)
    model = parse(f"(float[batch, 70] x) => (y) {{ {nodes} }}")
    report = onnx2trt_layers.convert(model).report.accuracy
    assert report.passed
    assert max(run.shapes["x"][0] for run in report.comparisons if run.stage == "engine") == 16
    wrong = mistakes.planted("Tanh", mistakes.first_sample_only, bool)
    engine = onnx2trt_layers.convert(model, converters=wrong, verify=False)
    assert onnx2trt_layers.verify(model, engine).outcome == "failed"
