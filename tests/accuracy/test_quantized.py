import numpy as np
import pytest
from onnx import numpy_helper

from benchmarks.planted import mistakes
from onnx2trt_layers import AccuracyError, convert, layers
from onnx2trt_layers.accuracy.check import check_accuracy
from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.trial import Trial
from onnx2trt_layers.accuracy_report import ONLY_TIES
from onnx2trt_layers.cli.rendering import accuracy_lines
from onnx2trt_layers.passes.order import load_model
from tests.support.graphs import Graph
from tests.support.harness import lower_for
from tests.support.quantized import dequantized_weights, through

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


def checked(lowered, feeds):
    return check_accuracy(lowered, None, feeds, Tolerance())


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
    lowered = lower_for(model, feeds)
    # The reference now computes something other than what was converted.
    (tensor,) = (t for t in lowered.model.proto.graph.initializer if t.name == middle[constant])
    tensor.CopyFrom(numpy_helper.from_array(spoil(numpy_helper.to_array(tensor)), tensor.name))
    report = checked(lowered, feeds)
    assert not report.passed
    assert f"the quantized tensor '{middle['tensor']}' is off" in report.explain()


def quantized_outputs():
    g = Graph()
    quantized = g.op("QuantizeLinear", g.input((100, 100)), 0.05, np.uint8(120))
    return g.finish(quantized, g.op("DequantizeLinear", quantized, 0.05, np.uint8(120)))


@pytest.mark.parametrize(
    ("count", "steps", "passes"), [(0, 0, True), (3, 1, True), (2000, 1, False), (1, 20, False)]
)
def test_outputs_are_judged_in_steps(count, steps, passes):
    model, (feed,) = quantized_outputs()
    lowered = lower_for(model, [feed])
    right = Reference(lowered.model).run(feed)
    outputs = {name: array.copy() for name, array in right.items()}
    for array, step in zip(outputs.values(), (1, 0.05), strict=True):
        array.reshape(-1)[:count] += step * steps
    for error in Trial(lowered, feed, right, Tolerance()).judge("engine", outputs).outputs:
        assert (error.passed, error.max_steps, error.differing) == (passes, steps, count / 10000)
        assert not count or f"by up to {steps} quantization steps" in error.detail


def test_the_report_speaks_of_steps():
    model, feeds = quantized_outputs()
    lines = accuracy_lines(checked(lower_for(model, feeds), feeds))
    assert sum("0 steps" in line for line in lines) == 2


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
    assert report.comparisons[0].outputs[0].detail == ONLY_TIES


def test_nan_before_a_quantization_is_a_fault():
    g = Graph()
    size = g.op("Abs", g.input((40, 100)))
    model, feeds = g.finish(g.op("Tanh", through(g, size, 0.05, np.uint8(120))))
    root = mistakes.planted("Abs", lambda right, x, **_: layers.unary("SQRT", x), bool)
    with pytest.raises(AccuracyError, match="the quantized tensor"):
        convert(model, inputs=feeds, converters=[root])


@pytest.mark.parametrize("scale", [0.05, np.full(100, 0.05, np.float32)], ids=["one", "by axis"])
def test_the_models_own_nan_may_take_any_level(scale):
    g = Graph()
    zero = np.full(np.shape(scale), 120, np.uint8)
    levels = g.op("QuantizeLinear", g.op("Sqrt", g.input((40, 100))), scale, zero)
    model, feeds = g.finish(g.op("Tanh", g.op("DequantizeLinear", levels, scale, zero)))
    report = checked(lower_for(model, feeds), feeds)
    assert report.passed, report.explain()
