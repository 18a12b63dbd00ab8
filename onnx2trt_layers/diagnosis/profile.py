"""Measures the error, and on a GPU the time, at each node along the graph."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.sample_set import make_sample
from onnx2trt_layers.accuracy_report import AccuracyReport, OutputError
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.diagnosis.probing import Arrays, Prober, run_on_gpu, spread
from onnx2trt_layers.errors import Error
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.steps import build, lower
from onnx2trt_layers.pipeline.trials import quietly
from onnx2trt_layers.runtime.node_times import time_nodes
from onnx2trt_layers.runtime.runner import Runner, unusable_gpu

_log = logging.getLogger(__name__)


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


def profile_graph(job: Job, accuracy: AccuracyReport | None) -> GraphProfile:
    """Measures on the inputs that failed the check, or else on its first ones."""
    _log.info("Measuring along the graph")
    errors: dict[str, dict[str, OutputError]] = {}
    times: Mapping[str, float] = {}
    feeds, problem = accuracy and accuracy.failing_inputs, None
    try:
        with quietly():
            cannot_run = unusable_gpu(job.target.trt) or job.target.other_gpu()
            lowered = lower(job) if cannot_run else build(job)[0]
            feeds = feeds or next(iter(job.samples), None)
            feeds = feeds or make_sample(lowered, lowered.probes[0], Reference(job.model), 0)[0]
            engines = {} if cannot_run else {"engine": run_on_gpu}
            for stage, engine in {"replay": None, **engines}.items():
                prober = Prober(job.model, lowered, feeds, engine)
                if tensors := spread(list(prober.tensors.values())):
                    errors[stage] = prober.measure(tensors, Tolerance())
            if engines:
                times = _node_times(job, feeds)
    except Error as error:
        problem = str(error)
    rows = [
        Row(node.label, node.operator, _worst(errors, node.outputs), times.get(node.label))
        for node in job.model.graph.nodes
    ]
    return GraphProfile(rows, {name: array.shape for name, array in (feeds or {}).items()}, problem)


def _node_times(job: Job, feeds: Arrays) -> dict[str, float]:
    lowered, plan = build(replace(job, options=job.options.with_builder(detailed=True)))
    if isinstance(lowered, Staged):  # The profiler sees one engine at a time.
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
