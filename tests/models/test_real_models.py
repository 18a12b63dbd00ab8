"""Each real model converts with no flags, and holds at both ends of its shape ranges."""

import numpy as np
import pytest

import onnx2trt_layers
from models.catalog import NAMES, fetch
from models.downloads import FetchError
from onnx2trt_layers.accuracy.hearing import Hearing
from onnx2trt_layers.accuracy.inputs.sample_set import SampleSet
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.subjects import Built
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.runner import Runner
from tests.support.harness import target, trt

pytestmark = pytest.mark.models
ENDS = ["ppocr-rec", "ppocr-cls", "magika", "minilm", *(n for n in NAMES if "silero" in n)]


def path_of(name):
    try:
        return fetch(name)
    except FetchError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("-fp16")])
def test_converts_with_no_flags(name):
    accuracy = onnx2trt_layers.convert(path_of(name)).report.accuracy
    assert accuracy.passed
    for stage in ("replay", "engine"):
        errors = [
            o.relative_l2 for c in accuracy.comparisons if c.stage == stage for o in c.outputs
        ]
        print(name, stage, f"{max(errors):.1e}" if errors else "not run")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ENDS)
def test_smallest_and_largest_shapes(name):
    lowered = lower(target, load_model(path_of(name)))
    samples = SampleSet(lowered, Reference(lowered.model), ())
    hearing = Hearing(Built(lowered, lowered.build()), samples, Tolerance())
    for point in lowered.ends[::2]:
        comparison, _ = hearing.hear(*samples.at(point))
        assert comparison.passed, comparison


@pytest.mark.gpu
def test_segformer_in_fp16_is_right_without_a_repair():
    lowered, plan = steps.build(steps.load(path_of("segformer-fp16"), Options()))
    feeds = {"image": np.random.default_rng(0).standard_normal((4, 3, 512, 512)).astype("f2")}
    right = Reference(lowered.model).run(feeds)["output"].astype("f4")
    error = np.linalg.norm(Runner(trt, plan).run(feeds)["output"] - right) / np.linalg.norm(right)
    print(f"relative L2 {error:.1e}")
    assert error < 0.01
