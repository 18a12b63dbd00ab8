"""The steps from a model to a checked engine: load, lower, build, check."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnx2trt_layers.accuracy.input_files import read_samples
from onnx2trt_layers.accuracy.results import AccuracyReport
from onnx2trt_layers.engine.building import other_gpu, targets
from onnx2trt_layers.engine.profiles import ShapeRequest
from onnx2trt_layers.engine.runner import unusable_gpu
from onnx2trt_layers.engine.signature import settings_of
from onnx2trt_layers.engine.tensorrt import Plan, load_tensorrt
from onnx2trt_layers.errors import AccuracyError, BuildFailure
from onnx2trt_layers.frontend.fixed_noise import is_random
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.loading import ModelSource, load_model
from onnx2trt_layers.lowered import Lowered
from onnx2trt_layers.multiprofile import lower_for_profiles
from onnx2trt_layers.network import Array
from onnx2trt_layers.options import Options
from onnx2trt_layers.report import make_report
from onnx2trt_layers.runnable import Engine

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A model that has been read, with all that the later steps need."""

    trt: Any
    model: Model
    samples: Sequence[Mapping[str, Array]]
    options: Options


def load(source: ModelSource, options: Options) -> Job:
    _log.info("Reading the model")
    model = load_model(source, external_data=options.external_data)
    samples = read_samples(options.inputs, model)
    trt = load_tensorrt(options.tensorrt)
    targets(trt, options.settings.builder)  # A wrong one is refused before the long steps.
    return Job(trt, model, samples, options)


def lower(job: Job) -> Lowered:
    options = job.options
    return lower_for_profiles(job.trt, job.model, options.profiles, job.samples, options.settings)


def build(job: Job, lowered: Lowered) -> Plan:
    return lowered.build()


def check(job: Job, lowered: Lowered, plan: Plan | None) -> AccuracyReport:
    """Checks the replay, and `plan` too where it can run. A mismatch is reported, not raised."""
    from onnx2trt_layers.accuracy.chance import check_with_fixed_noise  # They load onnxruntime.
    from onnx2trt_layers.accuracy.check import check_accuracy

    checker = check_with_fixed_noise if is_random(lowered.model) else check_accuracy
    report = checker(lowered, plan, job.samples, job.options.tolerance)
    if report.passed:
        return report
    from onnx2trt_layers.diagnosis.divergence import diagnosed
    from onnx2trt_layers.diagnosis.probing import on_gpu

    return diagnosed(report, job.model, lowered, job.options.tolerance, on_gpu(partial(build, job)))


def make_engine(job: Job) -> Engine:
    lowered = lower(job)
    try:
        plan = build(job, lowered)
    except BuildFailure as failure:
        from onnx2trt_layers.diagnosis.building import Bisection

        raise Bisection.here(job).blame(str(failure)) from None
    elsewhere = other_gpu(job.options.settings.builder)
    accuracy = check(job, lowered, None if elsewhere else plan) if job.options.verify else None
    if accuracy is not None and elsewhere:
        accuracy = replace(accuracy, engine_skipped=elsewhere)
    if accuracy is not None and not accuracy.passed:
        raise AccuracyError(accuracy)
    return Engine(job.trt, plan, make_report(lowered, len(plan), accuracy))


def convert(source: ModelSource, options: Options) -> Engine:
    return engine_for(load(source, options))


def engine_for(job: Job) -> Engine:
    folder = job.options.cache
    return make_engine(job) if folder is None else _through_cache(job, folder)


def _through_cache(job: Job, folder: Path) -> Engine:
    from onnx2trt_layers.cache.entries import Entry
    from onnx2trt_layers.cache.keys import Uncacheable, key_of

    try:
        entry = Entry(folder, key_of(job.trt, job.model, job.samples, job.options))
    except Uncacheable as reason:
        _log.warning("The cache is not used: %s", reason)
        return make_engine(job)
    if stored := entry.read():
        _log.info("Found the engine in the cache")
        return Engine(job.trt, stored[0], replace(stored[1], cached=True))
    engine = make_engine(job)
    assert engine.report is not None
    entry.write(engine.plan, engine.report)
    return engine


def for_engine(job: Job, engine: Engine) -> Job:
    """The job with the shape ranges and the settings of a finished engine, which needs a GPU."""
    runner = engine._runner
    options = replace(
        job.options,
        profiles=tuple(map(ShapeRequest.matching, runner.profiles)),
        settings=settings_of(runner.engine.name, job.options.settings),
    )
    return replace(job, trt=engine._trt, options=options)


def verify(job: Job, engine: Engine | None) -> AccuracyReport:
    if engine is None:
        return check(job, lower(job), None)
    if reason := unusable_gpu(engine._trt):
        return AccuracyReport("onnxruntime", (), None, reason, f"The engine cannot run: {reason}.")
    job = for_engine(job, engine)
    return check(job, lower(job), engine.plan)
