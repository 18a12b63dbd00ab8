"""The steps from a model to a checked engine. `make_engine` has them in order."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnx2trt_layers.accuracy.fixed_noise import is_random
from onnx2trt_layers.accuracy.input_files import read_samples
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler.lowered import Lowered, lower_and_build
from onnx2trt_layers.compiler.several_profiles import Sample, join_profiles, share_out_samples
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.errors import AccuracyError, UsageError
from onnx2trt_layers.frontend.loading import ModelSource
from onnx2trt_layers.lowering.precision import is_named
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.pipeline.reporting import make_report
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import Plan, load_tensorrt

_log = logging.getLogger(__name__)


class CheckFailure(AccuracyError):
    """A failed check that has not been traced to a node yet."""

    def __init__(self, report: AccuracyReport, lowered: Lowered) -> None:
        super().__init__(report)
        self.lowered = lowered


def load(source: ModelSource, options: Options, target: Target | None = None) -> Job:
    """Reads the model, runs the passes, and reads the samples."""
    _log.info("Reading the model")
    model = load_model(
        source, external_data=options.external_data, passes=options.passes, skip=options.skip_passes
    )
    samples = read_samples(options.inputs, model)
    target = target or Target(load_tensorrt(options.tensorrt), options.compute_capabilities)
    return Job(target, model, samples, options)


def make_engine(job: Job) -> Engine:
    settings = plan_precision(job)
    lowered, plan = lower_and_build(partial(lower, job), settings)
    accuracy = check(job, lowered, plan) if job.options.verify else None
    return Engine(job.target.trt, plan, make_report(lowered, len(plan), accuracy))


def plan_precision(job: Job) -> Settings:
    """The job's settings, checked against the model, with the ranges of values that FP16 needs."""
    settings = job.options.settings
    for pattern in settings.keep_fp32:
        if not any(is_named(node, [pattern]) for node in job.model.all_nodes()):
            raise UsageError(f"No node has the name or operator type '{pattern}', to keep in FP32.")
    if settings.precision != "fp16":
        return settings
    from onnx2trt_layers.accuracy.fp16_ranges import measure_ranges  # It loads onnxruntime.

    in_fp32 = _lower_each_profile(job, replace(settings, precision=None))
    return replace(settings, ranges=measure_ranges(in_fp32))


def lower(job: Job, settings: Settings | None = None) -> Lowered:
    """One network for all shape profiles, or one for each stage."""
    settings = settings or plan_precision(job)
    alone, shares = zip(*_lower_each_profile(job, settings), strict=True)
    return join_profiles(alone, shares, settings)


def build(job: Job) -> tuple[Lowered, Plan]:
    """The steps up to the check."""
    return lower_and_build(partial(lower, job), plan_precision(job))


def check(job: Job, lowered: Lowered, plan: Plan | None) -> AccuracyReport:
    """Checks the replay, and `plan` too where it can run."""
    from onnx2trt_layers.accuracy.check import check_accuracy  # They load onnxruntime.
    from onnx2trt_layers.accuracy.random_models import check_with_fixed_noise

    elsewhere = job.target.other_gpu()
    checker = check_with_fixed_noise if is_random(lowered.model) else check_accuracy
    report = checker(lowered, None if elsewhere else plan, job.samples, job.options.tolerance)
    if elsewhere:
        report = replace(report, engine_skipped=elsewhere)
    if not report.passed:
        raise CheckFailure(report, lowered)
    return report


def _lower_each_profile(job: Job, settings: Settings) -> list[tuple[Lowered, Sequence[Sample]]]:
    """Each as if it were alone, with the samples that lie in it."""
    requests = job.options.profiles
    shares = share_out_samples(job.model, requests, job.samples)
    return [
        (lower_in_stages(job.target, job.model, request, share, settings), share)
        for request, share in zip(requests, shares, strict=True)
    ]
