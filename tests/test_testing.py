import numpy as np
import pytest

from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.testing import assert_matches_onnxruntime
from tests.support.faults import MIDDLE, residual_model, wrong_slope
from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.harness import trt

INPUTS = {"x": Graph().data((3, 3, 5, 6))}


def test_it_uses_the_gpu_if_there_is_one():
    report = assert_matches_onnxruntime(residual_model(), INPUTS)
    stages = [run.stage for run in report.comparisons]
    assert stages == (["replay"] if unusable_gpu(trt) else ["replay", "engine"])


def test_a_failure_names_the_node_and_saves_the_inputs(tmp_path):
    saved = tmp_path / "failing.npz"
    with pytest.raises(AssertionError, match=f"(?s)'{MIDDLE}'.*failing.npz"):
        assert_matches_onnxruntime(
            residual_model(), INPUTS, save_inputs_to=saved, converters=[wrong_slope]
        )
    np.testing.assert_array_equal(np.load(saved)["x"], INPUTS["x"])


def test_the_samples_are_not_replaced_by_the_failing_inputs(tmp_path):
    np.savez_compressed(sample := tmp_path / "a.npz", **INPUTS)
    before = sample.read_bytes()
    with pytest.raises(AssertionError, match=r"not saved.*which this run reads"):
        assert_matches_onnxruntime(
            residual_model(), tmp_path, save_inputs_to=sample, converters=[wrong_slope]
        )
    assert sample.read_bytes() == before


def test_a_refusal_is_a_failure_too():
    with pytest.raises(AssertionError, match=r"no converter for my\.Unknown"):
        assert_matches_onnxruntime(parse("(float[2] x) => (float[2] y) { y = my.Unknown(x) }"))
