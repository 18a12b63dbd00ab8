"""A large network gets kernels for few shapes, and a fault in those must still fail the check."""

import pytest
from onnx import helper

from benchmarks.faults import make_case, without_remedy
from onnx2trt_layers.accuracy import subjects
from onnx2trt_layers.accuracy.check import Check
from onnx2trt_layers.accuracy.inputs import sample_set
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.target.faults import KERNEL_OF_ONE_PIXEL, MIXED_DEPTHWISE_KERNELS
from tests.support.harness import target


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(subjects, "_FEW_LAYERS", 0)
    monkeypatch.setattr(subjects, "_MANY_CONVOLUTIONS", 1)
    monkeypatch.setattr(sample_set, "_CHEAP", 0)


def report_without_remedy(fault, *shapes, in_bundle=False):
    if not target.name.startswith(fault.found_in):
        pytest.skip(f"the fault was found in {fault.found_in}")
    model = make_case(fault.reproducer)[0]
    if in_bundle:
        model.graph.node.append(helper.make_node("NonZero", ["x"], ["places"]))
        model.graph.output.add(name="places")
    request = ShapeRequest.of(None, *({"x": shape} for shape in shapes))
    lowered = lower_in_stages(without_remedy(fault), load_model(model), request)
    assert lowered.is_staged == in_bundle
    return Check(lowered, [], Tolerance(), None).run(lowered, lowered.build())


@pytest.mark.gpu
@pytest.mark.usefixtures("large")
def test_a_fault_at_the_second_batch_size_outlasts_a_second_look():
    shapes = [(batch, 32, 16, 16) for batch in (1, 1, 16)]
    mismatch = report_without_remedy(MIXED_DEPTHWISE_KERNELS, *shapes).first_mismatch()
    assert mismatch.stage == "engine"


@pytest.mark.gpu
@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("in_bundle", [False, True])
def test_a_fault_at_the_second_image_size_fails(in_bundle):
    shapes = (1, 32, 1, 1), (1, 32, 1, 1), (1, 32, 9, 9)
    report = report_without_remedy(KERNEL_OF_ONE_PIXEL, *shapes, in_bundle=in_bundle)
    assert report.first_mismatch().stage == "engine"
