"""Decides what to try after an attempt has failed, or says which node is at fault."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler.lowered import Lowered, after_failed_build
from onnx2trt_layers.diagnosis.bad_kernels import guarding
from onnx2trt_layers.errors import AccuracyError
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.pipeline.attempts import Result
from onnx2trt_layers.pipeline.error_limit import closer_attempt, limit_failure
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.repair import repaired

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy.check import Check

_log = logging.getLogger(__name__)

#: A relative error that rounding seldom reaches.
_GROSS = 0.05


def next_attempt(job: Job, failed: Result) -> Attempt:
    """Raises `BuildFailure` or `AccuracyError` if nothing is left to try."""
    attempt, check, report = failed.attempt, failed.check, failed.accuracy
    if failed.build_failure is not None:
        symptom = "TensorRT could not build the engine"
        if other := after_failed_build(attempt, failed.lowered) or repaired(failed, symptom):
            return other
        from onnx2trt_layers.pipeline.build_failures import Bisection  # It loads onnxruntime.

        raise Bisection.here(job).blame(failed.build_failure)
    assert check is not None
    assert report is not None
    if not report.failed and (limit := job.options.max_error) is not None:
        if other := closer_attempt(failed.profiled, attempt, failed.lowered, check, limit):
            return other
        report = limit_failure(check, report, limit, all_in_fp32=True)
    elif other := confining_nans(attempt, failed.lowered, report) or _without_overflow(failed):
        return other
    elif report.device and _engine_is_at_fault(job, report):
        _log.info("The simulation on the CPU is right, so TensorRT is at fault")
        symptom = "TensorRT's engine " + ("did not run" if report.error else "gave wrong values")
        with guarding(report, check.passes_on_gpu) as is_right:
            if other := repaired(failed, symptom, is_right):
                return other
        tried = "No repair was found, such as stopping fusion or taking other forms."
        report = replace(report, error="\n  ".join(filter(None, [report.error, tried])))
    raise diagnosis(job, check, report)


def confining_nans(attempt: Attempt, lowered: Lowered, report: AccuracyReport) -> Attempt | None:
    """Gives up the forms that spread NaNs further, if the simulation fails and there are any."""
    nodes = {node for each in lowered.networks for node in each.net.facts.spreading_nans}
    if not report.failed or report.device or nodes <= attempt.plain_nodes.keys():
        return None
    reason = "on the check's inputs it would spread a NaN or infinity further"
    return attempt.with_plain_nodes(sorted(nodes), reason)


def _without_overflow(failed: Result) -> Attempt | None:
    """The inputs that failed may be larger than those that FP16's ranges were measured on."""
    from onnx2trt_layers.accuracy.fp16_ranges import widened_ranges  # It loads onnxruntime.

    check, ranges, report = failed.check, failed.attempt.ranges, failed.accuracy
    if not (ranges and check and report and report.failing_inputs and report.first_mismatch()):
        return None
    wider = widened_ranges(check, dict(ranges), report.failing_inputs)
    return None if wider is None else replace(failed.attempt, ranges=wider)


def diagnosis(job: Job, check: Check, report: AccuracyReport) -> AccuracyError:
    """Traces a failed check to the first node that differs."""
    from onnx2trt_layers.diagnosis.divergence import diagnosed  # It loads onnxruntime.

    lowered = check.judged
    model = job.model if lowered.model.proto is job.model.proto else lowered.model
    return AccuracyError(diagnosed(report, model, lowered, job.options.tolerance))


def _engine_is_at_fault(job: Job, report: AccuracyReport) -> bool:
    """A user's own tolerance may just be tighter than the GPU's rounding."""
    mismatch = report.first_mismatch()
    if mismatch is None or not job.options.tolerance.is_set:
        return True
    return any(not error.passed and error.relative_l2 > _GROSS for error in mismatch.outputs)
