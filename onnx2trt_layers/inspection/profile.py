"""Measures the error, and on a GPU the time, at each node along the graph."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import TensorProto

from onnx2trt_layers.accuracy.inputs.sample_set import SampleSet
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy_report import AccuracyReport, OutputError
from onnx2trt_layers.compiler.searches import quietly
from onnx2trt_layers.diagnosis.parts import varying_nodes
from onnx2trt_layers.diagnosis.probing import Arrays, Prober, batches, run_on_gpu
from onnx2trt_layers.errors import Error
from onnx2trt_layers.frontend.protos import all_tensors
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.steps import build, lower
from onnx2trt_layers.runtime.node_times import time_nodes
from onnx2trt_layers.runtime.profiles import Range
from onnx2trt_layers.runtime.report import Note, Report
from onnx2trt_layers.runtime.runner import Runner, unusable_gpu

_log = logging.getLogger(__name__)

#: Of the tensors that one run gives out. The reference and each noisy replay keep a copy.
_MAX_ELEMENTS = 2**26


@dataclass(frozen=True)
class Row:
    node: str
    operator: str
    #: By stage, the worst of the node's outputs. Empty if none of them was compared.
    errors: dict[str, OutputError] = field(default_factory=dict)
    milliseconds: float | None = None


@dataclass(frozen=True)
class GraphProfile:
    rows: list[Row]
    #: The shapes of the inputs that it was measured on.
    shapes: Mapping[str, tuple[int, ...]]
    #: Why measuring stopped early, if it did.
    problem: str | None
    #: In words, as are the ranges: a name and the min, opt and max of each input in each profile.
    precision: str = "as in the model"
    ranges: Sequence[tuple[str, Range]] = ()
    notes: Sequence[Note] = ()


def profile_graph(
    job: Job, accuracy: AccuracyReport | None, made: Report | None = None
) -> GraphProfile:
    """Measures on the inputs that failed the check, or else on its first ones."""
    _log.info("Measuring along the graph")
    if made is not None:
        job = replace(job, earlier=job.earlier.with_fp32_nodes(made.fp32_nodes, "as in the engine"))
    errors: dict[str, dict[str, OutputError]] = {}
    times: Mapping[str, float] = {}
    feeds, problem, profiles = (
        accuracy and accuracy.failing_inputs,
        None,
        made.profiles if made else (),
    )
    try:
        with quietly():
            lowered = lower(job)
            profiles = tuple(lowered.profiles)
            feeds = feeds or next(iter(job.samples), None)
            feeds = feeds or SampleSet(lowered, Reference(job.model), ()).samples[0].feeds
            can_run = not (unusable_gpu(job.target.trt) or job.target.other_gpu())
            for stage, engine in {
                "replay": None,
                **({"engine": run_on_gpu} if can_run else {}),
            }.items():
                prober = Prober(job.model, lowered, feeds, engine)
                parts = batches(list(prober.tensors.values()), _MAX_ELEMENTS)
                for number, tensors in enumerate(parts, 1):
                    _log.info(
                        "Measuring the %s along the graph (%d of %d)", stage, number, len(parts)
                    )
                    errors.setdefault(stage, {}).update(
                        prober.measure(tensors, Tolerance(), alone=True)
                    )
            if can_run:
                times = _node_times(job, feeds)
    except Error as error:
        problem = str(error)
    rows = [
        Row(node.label, node.operator, _worst(errors, node.outputs), times.get(node.label))
        for node in varying_nodes(job.model.graph)
    ]
    return GraphProfile(
        rows,
        {name: array.shape for name, array in (feeds or {}).items()},
        problem,
        _precision(job),
        [item for profile in profiles for item in (profile.shapes | profile.values).items()],
        made.notes if made else (),
    )


def _precision(job: Job) -> str:
    if asked := job.options.settings.precision:
        return f"{asked.upper()}"
    codes = {tensor.data_type for tensor in all_tensors(job.model.proto)}
    codes.update(info.type.tensor_type.elem_type for info in job.model.proto.graph.input)
    names = {TensorProto.FLOAT16: "FP16", TensorProto.BFLOAT16: "BF16", TensorProto.FLOAT: "FP32"}
    found = " and ".join(name for code, name in names.items() if code in codes)
    return f"{found}, as in the model" if found else "as in the model"


def _node_times(job: Job, feeds: Arrays) -> dict[str, float]:
    lowered, plan = build(replace(job, options=job.options.with_builder(detailed=True)))
    if lowered.is_staged:  # The profiler sees one engine at a time.
        return {}
    return time_nodes(job.target.trt, Runner(job.target.trt, plan), feeds)


def _worst(
    errors: Mapping[str, Mapping[str, OutputError]], outputs: tuple[str, ...]
) -> dict[str, OutputError]:
    return {
        stage: max(found, key=lambda error: (not error.passed, error.relative_l2))
        for stage, by_name in errors.items()
        if (found := [by_name[name] for name in outputs if name in by_name])
    }
