"""Which shapes a check tries, and what it says of the things that it could not show."""

import re

import numpy as np
import pytest

import onnx2trt_layers
from onnx2trt_layers.accuracy.distances import top1_agreement
from onnx2trt_layers.accuracy.inputs import shapes
from onnx2trt_layers.accuracy.verdict import trial
from onnx2trt_layers.compiler.lowered import Lowered
from tests.support.files import command, parse, save
from tests.support.graphs import Graph

IMAGES = parse("(float[batch, 3, height, width] x) => (y) { t = Tanh(x) y = Add(t, x) }")


def tried(report):
    return np.array([run.shapes["x"] for run in report.comparisons if run.stage == "replay"])


def test_every_axis_is_tried_at_its_maximum_and_beside_the_others():
    report = onnx2trt_layers.verify(IMAGES)
    assert tried(report).max(0).tolist() == [16, 3, 2048, 2048]
    assert (tried(report) > 1).all(1).any()
    assert report.warnings == ()


def test_a_huge_output_is_thinned_only_after_a_whole_one_has_passed(monkeypatch):
    monkeypatch.setattr(trial, "_HUGE", 2**10)
    model = parse("(float[length, 640] x) => (y) { y = Tanh(x) }")
    real = Lowered.trace

    def first_mismatch(length, place):
        def spoiled(lowered, feeds):
            y = real(lowered, feeds)["y"].copy()
            y[place] += len(y) == length
            return {"y": y}

        monkeypatch.setattr(Lowered, "trace", spoiled)
        return onnx2trt_layers.verify(model).first_mismatch().outputs[0].detail

    assert "at [0, 1]" in first_mismatch(128, np.s_[0, 1])
    assert re.search(r"at \[1023, 6[23]\d\]", first_mismatch(1024, np.s_[-1, -16:]))


def test_a_maximum_that_costs_too_much_is_approached_and_named(monkeypatch):
    monkeypatch.setattr(shapes, "CPU_BUDGET", 150_000)
    monkeypatch.setattr(shapes, "_SMALL", 0)
    report = onnx2trt_layers.verify(IMAGES)
    reached = tried(report)[:, 2].max()
    assert 256 < reached < 1024
    assert f"'height' up to {reached} of 2048" in report.warnings[0]


@pytest.mark.parametrize(
    ("nodes", "what"),
    [
        ("a = Abs(x) b = Neg(a) y = Relu(b)", "is constant"),
        ("t = Tanh(x) z = Sub(t, t) y = Div(z, z)", "is all NaN"),
    ],
)
def test_an_output_that_shows_nothing_is_judged_inside(nodes, what):
    model = parse(f"(float[5, 4] x) => (y) <int64[1] none = {{0}}> {{ {nodes} }}")
    report = onnx2trt_layers.verify(model)
    assert report.passed
    assert f"'y' {what}, so the tensors inside the model were checked" in report.warnings[0]


def test_one_of_your_samples_that_shows_nothing_gets_a_warning():
    x = Graph().data((5, 4))
    model = parse("(float[5, 4] x) => (y) { y = Relu(x) }")
    (warning,) = onnx2trt_layers.verify(model, inputs=[{"x": x}, {"x": -abs(x)}]).warnings
    assert warning.startswith("Sample 2 of the inputs shows nothing")


def test_top1_agreement_is_given_only_for_scores():
    right = np.float32([[1, 2, 0], [5, 5, 1], [0, 0, 3], [9, 1, 1]])
    found = np.float32([[2, 1, 0], [4, 5, 1], [0, 0, 2], [8, 1, 1]])
    assert top1_agreement("output", found, right) == 0.75
    assert top1_agreement("logits", found[None], right[None]) == 0.75
    assert top1_agreement("embeddings", found, right) is None
    assert top1_agreement("output", found[None], right[None]) is None


def test_the_text_lists_the_shapes_and_ends_with_the_command_that_checks_the_kernels(tmp_path):
    path = save(IMAGES, tmp_path, "my model.onnx")
    lines = command("convert", path, "--max-shapes=x:2x3x300x9", "-v").stdout.splitlines()
    assert "2x3x300x9" in next(line for line in lines if line.startswith("Shapes tried for x: "))
    if any(line.startswith("engine on") for line in lines):
        assert lines[-1].startswith("Wrote")
    else:
        assert "kernels are unchecked" in lines[-2]
        assert lines[-1] == f"  onnx2trt-layers verify '{path}' '{path.with_suffix('.engine')}'"
