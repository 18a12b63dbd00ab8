import json

import numpy as np
import pytest

import onnx2trt_layers
from onnx2trt_layers.compiler.searches import fewest
from tests.support.files import command, parse, save

#: In FP16, the two nodes in the middle lose what lies below a quarter.
CANCELLING = parse(
    """(float[40, 10] x) => (logits) <float large = {300}> {
        a = Tanh(x) b = Softsign(a) up = Add(b, large) down = Sub(up, large)
        c = Sin(down) logits = Neg(c)
    }"""
)


def largest_error(report):
    return max(error.max_abs for run in report.accuracy.comparisons for error in run.outputs)


def test_a_large_error_passes_with_a_warning(tmp_path):
    result = command("convert", save(CANCELLING, tmp_path), "--fp16")
    assert result.exit_code == 0
    assert "Warning: 'logits' is off by up to 0.1" in result.stdout
    assert "top-1 agreement" in result.stdout
    assert "--max-error" in result.stdout


def test_only_the_nodes_that_matter_stay_in_fp32():
    report = onnx2trt_layers.convert(CANCELLING, precision="fp16", max_error=0.01).report
    assert set(report.fp32_nodes) == {"Add:up", "Sub:down"}
    assert largest_error(report) <= 0.01
    assert report.accuracy.warnings == ()
    assert [set(n.nodes) for n in report.notes if "--max-error" in n.text] == [
        set(report.fp32_nodes)
    ]


def test_a_limit_that_is_met_changes_nothing():
    assert (
        onnx2trt_layers.convert(CANCELLING, precision="fp16", max_error=1).report.fp32_nodes == ()
    )


@pytest.mark.parametrize("flags", [["--fp16"], []])
def test_a_limit_that_fp32_misses_too_fails(tmp_path, flags):
    result = command("convert", save(CANCELLING, tmp_path), *flags, "--max-error=0", "--json")
    assert result.exit_code == 3
    assert "No further node can be kept in FP32" in json.loads(result.stdout)["error"]
    assert not list(tmp_path.glob("*.engine"))


@pytest.mark.parametrize(
    "options",
    [
        {"max_error": -1},
        {"max_error": np.nan},
        {"max_error": "1"},
        {"max_error": 1, "verify": False},
    ],
)
def test_a_limit_that_means_nothing_is_refused(options):
    with pytest.raises(onnx2trt_layers.UsageError):
        onnx2trt_layers.convert(CANCELLING, **options)


@pytest.mark.parametrize("needed", [{0}, {99}, {3, 50, 51}, set(range(0, 100, 7))])
def test_the_search_keeps_just_what_is_needed(needed):
    assert fewest(range(100), needed.issubset) == sorted(needed)


def test_a_failure_saves_its_inputs_and_marks_its_output(tmp_path):
    inputs, page = tmp_path / "bad.npz", tmp_path / "report.html"
    flags = ["--max-error=0", "--save-inputs", inputs, "--report", page]
    assert command("convert", save(CANCELLING, tmp_path), *flags).exit_code == 3
    assert np.load(inputs)["x"].shape == (40, 10)
    assert ">FAILED" in page.read_text()


@pytest.mark.parametrize("option", [{"max_error": 1e-4}, {"keep_fp32": ["*"]}])
def test_quantized_sums_can_stay_exact_too(option):
    model = parse(
        """(float[4, 64] x, int8[64, 8] w) => (y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero) f = Cast<to = 1>(sums) y = Mul(f, scale)
        }"""
    )
    assert largest_error(onnx2trt_layers.convert(model, precision="fp16").report) > 0.01
    assert largest_error(onnx2trt_layers.convert(model, precision="fp16", **option).report) <= 1e-4
