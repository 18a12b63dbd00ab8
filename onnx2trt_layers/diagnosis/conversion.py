"""The pipeline's steps as users get them: a failure is traced to a node before it is raised."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.diagnosis.interrupts import outside_the_logger
from onnx2trt_layers.errors import AccuracyError, BuildFailure
from onnx2trt_layers.pipeline import merged_decoders, steps
from onnx2trt_layers.pipeline.cache.lookup import through_cache
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.trials import announce
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.target.tensorrt import Plan

_log = logging.getLogger(__name__)


@outside_the_logger()
def convert(job: Job) -> Engine:
    if job.options.int8:
        from onnx2trt_layers.pipeline.int8 import make_int8_engine  # It loads onnxruntime.

        return make_int8_engine(job, convert)
    folder = job.options.cache
    return _make(job) if folder is None else through_cache(job, folder, _make)


def _make(job: Job) -> Engine:
    if (switch := merged_decoders.find_switch(job)) is not None:
        return merged_decoders.make_switched(job, switch, _make)
    with _tracing_failures(job):
        return steps.make_engine(job) if job.options.tune is None else _make_tuned_engine(job)


def _make_tuned_engine(job: Job) -> Engine:
    from onnx2trt_layers.tuning.tuner import make_tuned_engine  # Few conversions need it.

    return make_tuned_engine(job)


@outside_the_logger()
def verify(job: Job, engine: Engine | None) -> AccuracyReport:
    """An engine brings its own shape ranges and settings."""
    if engine is None:
        checks = [_verify(each, None) for each in merged_decoders.each_branch(job)]
    else:
        pairs = merged_decoders.stored_branches(job, engine)
        checks = [_verify(each.for_engine(stored), stored.plan) for each, stored in pairs]
    return merged_decoders.joined_checks(checks)


def _verify(job: Job, plan: Plan | None) -> AccuracyReport:
    with _tracing_failures(job):
        return steps.verify(job, plan)


@contextmanager
def _tracing_failures(job: Job) -> Iterator[None]:
    """The searches are imported only when they are needed, as they load onnxruntime."""
    try:
        yield
    except BuildFailure as failure:
        from onnx2trt_layers.diagnosis.build_failures import Bisection

        raise Bisection.here(job).blame(str(failure)) from None
    except steps.CheckFailure as failure:
        from onnx2trt_layers.diagnosis.divergence import diagnosed

        if failure.report.first_mismatch() and not failure.report.diagnosis:
            announce(_log, failure.report.explain())
        report = diagnosed(failure.report, failure.model, failure.lowered, job.options.tolerance)
        raise AccuracyError(report) from None
