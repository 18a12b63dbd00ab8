"""The tiny models of the benchmark, with and without their faults."""

import numpy as np
import pytest

import onnx2trt_layers
from benchmarks.planted import mistakes
from benchmarks.planted.command import CAUGHT, outcome
from benchmarks.planted.faults import TINY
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


def test_your_inputs_are_repeated_to_reach_the_longest_shapes():
    model = parse("(float[1, t, 4] x) => (y) { y = Tanh(x) }")
    options = {"inputs": {"x": Graph().data((1, 3, 4))}, "max_shapes": {"x": (1, 600, 4)}}
    report = onnx2trt_layers.convert(model, **options).report.accuracy
    assert {run.shapes["x"] for run in report.comparisons} == {(1, 3, 4)}
    assert {run.shapes["x"] for run in report.further} == {(1, 600, 4)}
    wrong = mistakes.planted("Tanh", mistakes.wrong_past(512), bool)
    with pytest.raises(onnx2trt_layers.AccuracyError, match="your inputs repeated"):
        onnx2trt_layers.convert(model, converters=wrong, **options)
