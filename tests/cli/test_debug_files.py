import json
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest

import onnx2trt_layers
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.inspection import profile
from onnx2trt_layers.inspection.page import render_page
from onnx2trt_layers.inspection.profile import GraphProfile, Row
from onnx2trt_layers.runtime.profiles import Profile, Range
from onnx2trt_layers.runtime.runner import unusable_gpu
from tests.support.faults import MIDDLE, plugin_file, residual_model, wrong_slope
from tests.support.files import command, save
from tests.support.harness import trt


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture
def model(tmp_path):
    return save(residual_model(), tmp_path)


def test_a_failure_leaves_its_inputs_and_a_report(model, tmp_path):
    inputs, report = tmp_path / "failing.npz", tmp_path / "report.html"
    faulty = ["convert", model, "--plugin", plugin_file(tmp_path, wrong_slope), "--json"]
    first = command(*faulty, "--save-inputs", inputs, "--report", report)
    again = command(*faulty, "--inputs", inputs)
    assert (first.exit_code, again.exit_code) == (3, 3)
    runs = [json.loads(result.stdout)["accuracy"]["comparisons"][0] for result in (first, again)]
    assert runs[0]["outputs"][0]["max_abs"] == runs[1]["outputs"][0]["max_abs"]
    page = Page(report.read_text(encoding="utf-8"))
    assert f"The first node that differs is '{MIDDLE}'" in page.text
    assert [dot["class"] for dot in page.all("circle")][:15] == ["replay"] * 7 + ["bad"] * 8


def test_a_report_holds_names_as_text_and_needs_no_other_file(tmp_path):
    model, name = residual_model(), "</title></svg><script>alert('&amp;')</script>\x1b"
    model.graph.node[3].name = name
    inputs, report = tmp_path / "failing.npz", tmp_path / "report.html"
    result = command("convert", save(model, tmp_path), "--report", report, "--save-inputs", inputs)
    assert result.exit_code == 0
    assert not inputs.exists()
    page = Page(report.read_text(encoding="utf-8"))
    assert name.replace("\x1b", "\\x1b") in page.text
    assert len(page.all("script")) == 1, "only the one that sorts"
    assert not any("src" in a or a.get("href", "#")[0] != "#" for _, a in page.tags)
    assert bool(page.all("rect")) == (unusable_gpu(trt) is None)


def test_bars_are_as_tall_as_their_times():
    rows = [Row("a", "Conv", {}, 0.4), Row("b", "Relu"), Row("c", "Conv", {}, 0.1)]
    long, short = Page(render_page("m", None, GraphProfile(rows, {}, None))).all("rect")
    assert float(long["height"]) == pytest.approx(4 * float(short["height"]), rel=0.01)


@pytest.mark.parametrize("flag", ["--report", "--save-inputs", "--reduce"])
def test_no_flag_overwrites_the_model(model, flag):
    result = command("convert", model, flag, model)
    assert result.exit_code == 2
    assert "which this run reads" in result.stderr


@pytest.mark.skipif(unusable_gpu(trt) is None, reason="there is a GPU")
def test_verify_claims_nothing_without_a_gpu(model, tmp_path):
    onnx2trt_layers.convert(model, verify=False).save(tmp_path / "e")
    result = command("verify", model, tmp_path / "e", "--json")
    assert result.exit_code == json.loads(result.stdout)["status"] == 1
    assert "was not checked" in result.stderr


def test_verify_wants_an_engine(model, tmp_path):
    assert command("verify", model, tmp_path / "missing").exit_code == 2


@pytest.mark.gpu
def test_verify_passes_the_parser_s_engine(model, tmp_path):
    shapes = Range((1, 3, 5, 6), (2, 3, 5, 6), (4, 3, 5, 6))
    typed = onnx.shape_inference.infer_shapes(onnx.load(model))  # The parser needs output types.
    (tmp_path / "e").write_bytes(build_with_parser(trt, typed, Profile({"x": shapes})))
    result = command("verify", model, tmp_path / "e")
    assert result.exit_code == 0, result.stderr
    assert "engine on NVIDIA" in result.stdout


@pytest.mark.gpu
def test_verify_fails_a_wrong_engine(model, tmp_path):
    onnx2trt_layers.convert(model, converters=[wrong_slope], verify=False).save(tmp_path / "e")
    result = command("verify", model, tmp_path / "e", "--save-inputs", tmp_path / "x.npz")
    assert result.exit_code == 3
    assert "the engine is at fault" in result.stderr
    assert np.load(tmp_path / "x.npz")["x"].shape[1:] == (3, 5, 6)


def test_the_page_opens_with_the_summary_and_has_an_error_for_every_node(tmp_path, monkeypatch):
    monkeypatch.setattr(profile, "_MAX_ELEMENTS", 600)  # So that it takes several runs.
    report = tmp_path / "report.html"
    flags = ["--fp16", "--max-shapes=x:2x3x5x6", "--report", report]
    assert command("convert", save(residual_model(), tmp_path), *flags).exit_code == 0
    text = Page(report.read_text(encoding="utf-8")).text
    parts = [
        "Only simulated" if unusable_gpu(trt) else "Passed on the GPU",
        "FP16",
        "max 2x3x5x6",
        "Outputs",
        "Error along",
        "15 of 15 nodes",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_only_an_engine_that_ran_is_shown_in_green():
    def verdict(accuracy):
        page = Page(render_page("m", accuracy, GraphProfile([], {}, None)))
        return page.all("pre")[0]["class"], "Passed" in page.text

    assert verdict(AccuracyReport("onnxruntime", (), "NVIDIA H100")) == ("passed", True)
    assert verdict(AccuracyReport("onnxruntime", ())) == verdict(None) == ("warning", False)
