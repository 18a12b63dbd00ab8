"""TensorRT has no float64. A model that needs it is refused, and one that does not converts."""

import numpy as np
import pytest

import onnx2trt_layers
from onnx2trt_layers import ConversionError
from tests.support.files import command, parse, save
from tests.support.graphs import Graph

VARIANCE = """(float[rows, 16] x) => (y) { d = Cast<to = 11>(x) q = Mul(d, d)
    a = ReduceMean<axes = [1]>(q) m = ReduceMean<axes = [1]>(d) b = Mul(m, m) e = Sub(a, b)
    y = Cast<to = 1>(e) }"""
LOSSY = {
    "seconds since a start": """(int64[3] x) => (y) <double start = {1712345678}> {
        d = Cast<to = 11>(x) e = Sub(d, start) y = Cast<to = 1>(e) }""",
    "a start in doubles": """(double[3] x) => (y) <double start = {1700000000.5}> {
        e = Sub(x, start) y = Cast<to = 1>(e) }""",
    "the time between two stamps": """(int64[3] x, int64[3] z) => (y) {
        a = Cast<to = 11>(x) b = Cast<to = 11>(z) e = Sub(a, b) y = Cast<to = 1>(e) }""",
    "a variance from sums": VARIANCE,
}
HARMLESS = {
    "NumPy's mean and deviation": """(float[4, 9] x) => (y) <double m = {0.45}, double s = {0.22}> {
        d = Cast<to = 11>(x) c = Sub(d, m) e = Div(c, s) y = Cast<to = 1>(e) }""",
    "all in float64": "(double[4, 9] x, double[9, 5] w) => (y) { p = MatMul(x, w) y = Tanh(p) }",
    "halved lengths": """(int64[4] x) => (y) <double two = {2}> {
        d = Cast<to = 11>(x) h = Div(d, two) f = Floor(h) y = Cast<to = 7>(f) }""",
}


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("name", LOSSY)
def test_a_model_that_needs_float64_is_refused_at_its_node(name, verify):
    with pytest.raises(ConversionError, match="--float64-as-float32") as raised:
        onnx2trt_layers.convert(parse(LOSSY[name]), verify=verify)
    assert [refusal.node for refusal in raised.value.refusals] == ["Sub:e"]


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_doubles_need_no_flag(name):
    assert onnx2trt_layers.convert(parse(HARMLESS[name])).report.accuracy.passed


def test_your_inputs_decide():
    x = Graph().data((4, 16))
    assert onnx2trt_layers.verify(parse(VARIANCE), inputs={"x": x}).passed
    with pytest.raises(ConversionError, match="on your inputs"):
        onnx2trt_layers.convert(parse(VARIANCE), inputs={"x": x + np.float32(10_000)})


def test_the_flag_accepts_float32(tmp_path):
    path = save(parse(VARIANCE), tmp_path)
    assert command("convert", path).exit_code == 1
    assert command("convert", path, "--float64-as-float32").exit_code == 0
