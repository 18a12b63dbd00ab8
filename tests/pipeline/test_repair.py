"""With a known remedy turned off, the repair has to find its own."""

from dataclasses import replace

import pytest

from benchmarks.faults import make_case, spanning
from onnx2trt_layers.errors import BuildFailure
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.target import faults
from tests.support.harness import target


def job_without_remedy(fault, **options):
    model, feeds = make_case(fault.reproducer)
    options = Options(profiles=(spanning(feeds),), inputs=feeds, **options)
    return steps.load(model, options, replace(target, unremedied=frozenset([fault])))


def repair_of(engine):
    (note,) = (note for note in engine.report.notes if note.text.startswith("Repaired: "))
    return note


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("fault", "done"),
    [
        (faults.CAST_OF_SCALED_CONVOLUTION, "fusion is stopped"),
        (faults.JOINED_SOFTMAX, "fusion is stopped"),
        (faults.INSTANCE_OF_ONE_ELEMENT, "takes the form 'spelled out'"),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_a_failed_build_is_repaired(fault, done, verify):
    job = job_without_remedy(fault, verify=verify)
    with pytest.raises(BuildFailure):
        steps.build(job)
    note = repair_of(steps.make_engine(job))
    assert done in note.text
    assert len(note.nodes) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    "fault",
    [
        faults.CAST_AFTER_PRODUCT,
        faults.SLICE_IN_REDUCTION,
        faults.SHARED_BEFORE_RESIZE,
        faults.TRANSPOSED_PROJECTION,
        faults.UNALIGNED_PRODUCT,
        faults.PADDED_POOL,
    ],
    ids=lambda fault: fault.name,
)
def test_a_wrong_engine_is_repaired_and_keeps_its_inputs_and_outputs(fault):
    job = job_without_remedy(fault)
    engine = steps.make_engine(job)
    assert len(repair_of(engine).nodes) == 1
    graph, plan = job.model.graph, engine._runner.engine
    names = [plan.get_tensor_name(index) for index in range(plan.num_io_tensors)]
    assert names == [declared.name for declared in (*graph.inputs, *graph.outputs)]
    assert steps.verify(job, engine.plan).device is not None
