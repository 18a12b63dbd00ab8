from copy import deepcopy

import numpy as np
import pytest
from onnx import numpy_helper

from benchmarks.planted import mistakes
from onnx2trt_layers import AccuracyError, convert, layers
from onnx2trt_layers.accuracy.check import Check
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.summary import summary_table
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.passes.order import load_model
from tests.support.graphs import Graph
from tests.support.harness import checked, lower_for
from tests.support.quantized import dequantized_weights, through
from tests.support.verdicts import verdict_on

DEPTH = 12


def deep_network(zero):
    """Deep and wide enough for one tie to grow into many. Also names the middle layer's parts."""
    g = Graph()
    x = through(g, g.input((1, 32, 40, 40)), 0.03, zero)
    for layer in range(DEPTH):
        y = g.op("Conv", x, dequantized_weights(g, (32, 32, 3, 3), axis=0), pads=[1] * 4)
        scale, point = g.const(0.031), g.const(zero)
        quantized = g.op("QuantizeLinear", g.op("Mul", y, 0.39), scale, point)
        x = g.op("DequantizeLinear", quantized, 0.031, zero)
        if layer == DEPTH // 2:
            middle = {"scale": scale, "zero": point, "tensor": quantized}
    return *g.finish(x), middle


@pytest.mark.parametrize("zero", [np.uint8(120), np.int8(0)])
def test_ties_that_grow_raise_no_false_alarm(zero):
    model, feeds, _ = deep_network(zero)
    report = checked(lower_for(model, feeds), feeds)
    assert report.passed, report.explain()


@pytest.mark.parametrize("zero", [np.uint8(120), np.int8(0)])
@pytest.mark.parametrize(
    ("constant", "spoil"), [("zero", lambda zero: zero + 1), ("scale", lambda s: s * 1.002)]
)
def test_a_slightly_wrong_parameter_is_found(constant, spoil, zero):
    model, feeds, middle = deep_network(zero)
    lowered = lower_for(deepcopy(model), feeds)
    # The reference now computes something other than what was converted.
    (tensor,) = (t for t in model.graph.initializer if t.name == middle[constant])
    tensor.CopyFrom(numpy_helper.from_array(spoil(numpy_helper.to_array(tensor)), tensor.name))
    report = Check(lowered, feeds, Tolerance(), "no GPU", Reference(load_model(model))).run(lowered)
    assert not report.passed
    assert f"'{middle['tensor']}' differs" in report.explain()


def quantized_outputs():
    g = Graph()
    quantized = g.op("QuantizeLinear", g.input((100, 100)), 0.05, np.uint8(120))
    return g.finish(quantized, g.op("DequantizeLinear", quantized, 0.05, np.uint8(120)))


@pytest.mark.parametrize(
    ("halfway", "steps", "passes"),
    [(True, 1, True), (True, -1, False), (True, 2, False), (False, 1, False)],
)
def test_only_a_value_between_two_levels_may_take_the_other(halfway, steps, passes):
    model, (feed,) = quantized_outputs()
    lowered = lower_for(model, [feed])
    feed["x0"][0] = (np.arange(100) - 50 + (0.4999999 if halfway else 0.45)) * 0.05
    levels = np.arange(100) + 70
    outputs = Reference(lowered.model).run(feed)
    quantized, real = outputs.values()
    is_low = quantized[0] == levels
    quantized[0] = levels + steps * is_low + ~is_low
    real[0] = (quantized[0] - np.float32(120)) * np.float32(0.05)
    for error in verdict_on(lowered, feed, outputs).outputs:
        assert (error.passed, error.max_steps) == (passes, abs(steps))
        assert (error.explained.get("quantization step", 0), error.unexplained) == (
            (is_low.sum(), 0) if passes else (0, is_low.sum())
        )


def test_half_of_a_tiny_output_may_be_a_step_off():
    """How rare the steps are says nothing."""
    g = Graph()
    x, weights = (
        g.input(np.float32([[1, 0], [0, 1]])),
        np.float32([[0.1250001, 0.3], [0.4, 0.3750001]]),
    )
    model, (feed,) = g.finish(through(g, g.op("MatMul", x, weights), 0.05, np.int8(0)))
    lowered = lower_for(model, [feed])
    ((name, right),) = Reference(lowered.model).run(feed).items()
    lower = np.float32([[2, 6], [8, 7]]) * np.float32(0.05)
    assert np.count_nonzero(lower != right) == 2
    assert verdict_on(lowered, feed, {name: lower}).outputs[0].explained == {"quantization step": 2}


def test_the_report_speaks_of_steps():
    model, feeds = quantized_outputs()
    rows = summary_table(checked(lower_for(model, feeds), feeds))
    assert sum("0 steps" in row for row in rows) == 2


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("zero", [None, np.int8(-2)])
def test_the_reference_does_not_saturate(zero, fed):
    g = Graph()
    a, b = np.full((2, 64), 255, np.uint8), np.full((64, 3), 127, np.int8)
    model, (feed,) = g.finish(g.op("MatMulInteger", g.input(a), g.operand(b, fed), None, zero))
    (sums,) = Reference(load_model(model)).run(feed).values()
    assert (sums == 64 * 255 * (127 - int(zero or 0))).all()


def phase_network(beside_a_root=False):
    """Where two ways to the same number round apart, the level leaps, as at a phase's wrap."""
    g = Graph()
    x = g.input((40, 100))
    leaping = g.op("Mul", g.op("Sin", g.op("Mul", g.op("Tanh", x), 1e7)), 5.0)
    if beside_a_root:
        rest = g.op("Sub", g.op("Mul", g.op("Mul", x, 2.0), 0.5), x)  # Zero, unless noise moves it.
        leaping = g.op("Add", leaping, g.op("Sqrt", rest))
    return g.finish(g.op("Tanh", through(g, leaping, 0.05, np.uint8(120))))


@pytest.mark.parametrize("beside_a_root", [False, True])
def test_noise_explains_a_leap_even_if_it_gives_nan(beside_a_root):
    model, feeds = phase_network(beside_a_root)
    report = checked(lower_for(model, feeds), feeds)
    assert report.passed, report.explain()


def test_nan_before_a_quantization_is_a_fault():
    g = Graph()
    size = g.op("Abs", g.input((40, 100)))
    model, feeds = g.finish(g.op("Tanh", through(g, size, 0.05, np.uint8(120))))
    root = mistakes.planted("Abs", lambda right, x, **_: layers.unary("SQRT", x), bool)
    with pytest.raises(AccuracyError, match="QuantizeLinear"):
        convert(model, inputs=feeds, converters=[root])


@pytest.mark.parametrize("scale", [0.05, np.full(100, 0.05, np.float32)], ids=["one", "by axis"])
def test_the_models_own_nan_may_take_any_level(scale):
    g = Graph()
    zero = np.full(np.shape(scale), 120, np.uint8)
    levels = g.op("QuantizeLinear", g.op("Sqrt", g.input((40, 100))), scale, zero)
    model, feeds = g.finish(g.op("Tanh", g.op("DequantizeLinear", levels, scale, zero)))
    report = checked(lower_for(model, feeds), feeds)
    assert report.passed, report.explain()
