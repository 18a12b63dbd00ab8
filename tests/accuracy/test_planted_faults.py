"""The tiny models of the benchmark, with and without their faults."""

import logging

import numpy as np
import pytest

import onnx2trt_layers
from benchmarks.planted import mistakes
from benchmarks.planted.command import CAUGHT, outcome
from benchmarks.planted.faults import TINY
from onnx2trt_layers import layers
from tests.support.faults import MIDDLE, residual_model
from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.quantized import through

#: Only a row whose twelve products are all negative would show it.
UNSEEN = "ReduceMax starts from zero"


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("fault", [f for f in TINY if f.name != UNSEEN], ids=lambda f: f.name)
def test_a_wrong_converter_fails_where_the_right_one_passes(fault, precision):
    assert outcome(fault, precision) == CAUGHT
    assert outcome(fault, precision, planted=False) == "passed"


def test_a_wrong_model_fails_before_the_build(caplog):
    caplog.set_level(logging.INFO, "onnx2trt_layers")
    model = residual_model(np.float32)
    wrong = mistakes.planted("LeakyRelu", mistakes.result(lambda y: y * 1.02), MIDDLE.__eq__)
    with pytest.raises(onnx2trt_layers.AccuracyError) as failure:
        onnx2trt_layers.convert(model, converters=wrong)
    assert failure.value.report.diagnosis.node == MIDDLE
    assert "Building the engine" not in caplog.messages


def test_a_right_model_is_simulated_once_and_reported_in_full(caplog):
    caplog.set_level(logging.INFO, "onnx2trt_layers")
    model = residual_model(np.float32)
    converted = onnx2trt_layers.convert(model).report.accuracy
    assert sum(message.startswith("Simulating") for message in caplog.messages) == 1
    verified = onnx2trt_layers.verify(model)
    for field in ("comparisons", "further"):
        ours, alone = (
            [(run.variant, run.shapes) for run in getattr(report, field) if run.stage == "replay"]
            for report in (converted, verified)
        )
        assert ours == alone != []


@pytest.mark.parametrize(("dtype", "precision"), [(np.float32, "fp16"), (np.float16, None)])
@pytest.mark.parametrize("factor", [1.0005, 1.02])
def test_16_bit_rounding_hides_no_fault(dtype, precision, factor):
    wrong = mistakes.planted("LeakyRelu", mistakes.result(lambda y: y * factor), MIDDLE.__eq__)
    report = onnx2trt_layers.verify(residual_model(dtype), precision=precision, converters=wrong)
    assert report.first_mismatch().variant == "in FP32"
    assert (report.diagnosis.cause, report.diagnosis.node) == ("mapping", MIDDLE)
    assert report.failing_inputs["x"].dtype == dtype


def test_a_fault_of_16_bits_alone_is_found_although_it_barely_moves_the_output():
    model = parse(
        "(float[4, 50] x) => (y) <float small = {0.01}>"
        " { t = Tanh(x) s = Mul(t, small) y = Add(s, x) }"
    )
    wrong = mistakes.planted("Tanh", mistakes.two_percent_in_16_bits, bool)
    report = onnx2trt_layers.verify(model, precision="fp16", converters=wrong)
    assert all(run.passed for run in report.comparisons)
    assert (report.passed, report.diagnosis.node) == (False, "Tanh:t")


@pytest.mark.parametrize(
    "mistake", [mistakes.rounding_down, mistakes.half_a_step_down, mistakes.rounding_down_by_hand]
)
def test_a_quantization_that_rounds_down_does_not_excuse_itself(mistake):
    """The middle one gets values that lie on its levels already, where noise moves a floor most."""
    g = Graph()
    x = through(g, g.input((1, 4, 20, 20)), 0.03, np.int8(0))
    middle = g.op("QuantizeLinear", g.op("Div", x, 6.0), 0.005, np.int8(0))
    pooled = g.op("Mul", g.op("DequantizeLinear", middle, 0.005, np.int8(0)), 5.3)
    model, _ = g.finish(g.op("Tanh", through(g, pooled, 0.021, np.int8(0))))
    (name,) = (node.name for node in model.graph.node if middle in node.output)
    wrong = mistakes.planted(
        "QuantizeLinear", mistake, lambda label: label in (name, f"QuantizeLinear:{middle}")
    )
    assert onnx2trt_layers.verify(model).passed
    assert not onnx2trt_layers.verify(model, converters=wrong).passed


def test_your_inputs_are_extended_to_reach_the_longest_shapes():
    model = parse("(float[1, t, 4] x) => (y) { y = Tanh(x) }")
    options = {"inputs": {"x": Graph().data((1, 3, 4))}, "max_shapes": {"x": (1, 600, 4)}}
    report = onnx2trt_layers.convert(model, **options).report.accuracy
    assert {run.shapes["x"] for run in report.comparisons} == {(1, 3, 4)}
    assert {run.shapes["x"] for run in report.further} == {(1, 600, 4)}
    wrong = mistakes.planted("Tanh", mistakes.wrong_past(512), bool)
    with pytest.raises(onnx2trt_layers.AccuracyError, match="your inputs extended"):
        onnx2trt_layers.convert(model, converters=wrong, **options)


_UNCHANGED = mistakes.instead(lambda x, *others: x)
_RELU6 = "<float zero = {0}, float six = {6}> { c = Clip(x, zero, six)"
#: A model, the operator that is wrong in it, and how. Something else draws the eye.
HIDDEN = {
    "a NaN that Where drops": (
        """(float[4, 16] x) => (y) <float zero = {0}> {
            a = Sin(x) l = Log(a) g = Greater(a, zero) y = Where(g, l, a) }""",
        "Log",
        mistakes.two_percent,
    ),
    "NaN in half of the output": (
        "(float[4, 16] x) => (y) <float k = {9}> { m = Mul(x, k) a = Sin(m) y = Sqrt(a) }",
        "Sqrt",
        mistakes.two_percent,
    ),
    "NaN in another output": (
        f"(float[4, 8] x) => (c, z) {_RELU6} z = Acos(x) }}",
        "Clip",
        mistakes.without(2),
    ),
    "an overflow in another output": (
        f"(float[4, 8] x, uint8[30] a) => (c, z) {_RELU6} z = Add(a, a) }}",
        "Clip",
        mistakes.without(2),
    ),
    **{
        f"a mask of {lowest}": (
            f"(float[8, 4] x) => (y) {_RELU6}"
            f" m = Constant<value_floats = [0.0, 0.0, 0.0, {lowest}]>() y = Add(c, m) }}",
            "Clip",
            mistakes.without(2),
        )
        for lowest in ("-1e9", "-3.4e38")
    },
    "another input must be positive": (
        "(float[4, 8] x, float[4, 8] v) => (y) { a = Abs(x) s = Sqrt(v) y = Div(a, s) }",
        "Abs",
        _UNCHANGED,
    ),
    "a limit on integers": (
        "(int64[2, 8] x) => (y) <int64 zero = {0}, int64 last = {511}> { y = Clip(x, zero, last) }",
        "Clip",
        mistakes.without(2),
    ),
    "indices that are named like a mask": (
        "(int64[9] masked_positions, float[10, 4] w) => (y) { y = Gather(w, masked_positions) }",
        "Gather",
        mistakes.operand(1, lambda indices: layers.minimum(indices, 1)),
    ),
    "a tiny epsilon": (
        """(float[2, 16] x) => (y) <float epsilon = {1e-12}> {
            n = ReduceL2<axes = [1]>(x) c = Max(n, epsilon) y = Div(x, c) }""",
        "Max",
        _UNCHANGED,
    ),
}


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("name", HIDDEN)
def test_nothing_else_in_the_model_hides_a_fault(name, precision):
    text, op, mistake = HIDDEN[name]
    model, wrong = parse(text), mistakes.planted(op, mistake, bool)
    assert onnx2trt_layers.verify(model, precision=precision).passed
    assert not onnx2trt_layers.verify(model, precision=precision, converters=wrong).passed


@pytest.mark.parametrize("sample", [{"ids": np.array([[3]])}, {"x": np.ones((1, 1, 4), "f4")}])
def test_a_sample_of_one_token_is_extended_by_others(sample):
    table = ", ".join(map(str, range(40)))
    model = parse(
        "(float[1, t, 4] x) => (y) { y = Tanh(x) }"
        if "x" in sample
        else f"(int64[1, t] ids) => (y) <float[40] table = {{{table}}}>"
        " { x = Gather(table, ids) y = Tanh(x) }"
    )
    first_token = mistakes.result(lambda y: layers.expand(layers.narrow(y, 1, 0, 1), y.shape))
    wrong = mistakes.planted("Tanh", first_token, bool)
    assert onnx2trt_layers.verify(model, inputs=sample).passed
    assert not onnx2trt_layers.verify(model, inputs=sample, converters=wrong).passed
