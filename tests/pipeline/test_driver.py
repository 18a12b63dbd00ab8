import pytest

from onnx2trt_layers import convert
from onnx2trt_layers.compiler import lowered
from tests.support.files import parse
from tests.support.graphs import Graph


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({}, 1),
        ({"shapes": {"x": (2, 8)}}, 1),
        ({"precision": "fp16"}, 2),
        ({"opt_shapes": {"x": (2, 8)}}, 3),
    ],
)
def test_a_model_is_lowered_no_more_often_than_its_options_need(options, most, monkeypatch):
    calls, lower_model = [], lowered.lower_model
    monkeypatch.setattr(lowered, "lower_model", lambda *a: calls.append(a) or lower_model(*a))
    model = parse("(float[n, 8] x) => (y) { a = MatMul(x, w) y = Relu(a) }", w=Graph().data((8, 4)))
    assert convert(model, **options).report.accuracy.passed
    assert 1 <= len(calls) <= most
