"""Carries out one attempt: makes its network, proves it on the CPU, builds it, and runs it."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler.lowered import Lowered, after_failed_build
from onnx2trt_layers.compiler.profiled import Profiled
from onnx2trt_layers.compiler.searches import computing_nodes
from onnx2trt_layers.errors import BuildFailure
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.pipeline.error_limit import over_limit
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.target import log
from onnx2trt_layers.target.tensorrt import Plan

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy.check import Check


@dataclass(frozen=True)
class Result:
    """How far an attempt got."""

    profiled: Profiled
    attempt: Attempt
    check: Check | None
    lowered: Lowered
    plan: Plan | None = None
    accuracy: AccuracyReport | None = None
    build_failure: str | None = None
    is_over_limit: bool = False

    @property
    def passed(self) -> bool:
        has_failed = self.accuracy is not None and self.accuracy.failed
        return self.plan is not None and not (has_failed or self.is_over_limit)


def build_and_check(job: Job, profiled: Profiled, attempt: Attempt, check: Check | None) -> Result:
    """Stops at the first step that fails."""
    lowered, limit = profiled.lower(attempt), job.options.max_error
    result = Result(profiled, attempt, check, lowered)
    if check is not None:
        if (report := check.run(lowered)).failed:
            return replace(result, accuracy=replace(report, engine_skipped="it was not built"))
        may_search = not attempt.limit_searches and limit is not None
        if limit is not None and may_search and computing_nodes(lowered, dtypes.HALVES):
            result = replace(result, is_over_limit=check.largest_error(lowered, limit) > limit)
        if result.is_over_limit:
            return replace(result, accuracy=report)
    try:
        with log.muted_stderr() if after_failed_build(attempt, lowered) else nullcontext():
            return with_plan(job, result, lowered.build())
    except BuildFailure as failure:
        return replace(result, build_failure=str(failure))


def with_plan(job: Job, result: Result, plan: Plan) -> Result:
    """Checks a plan that was built from the result's network."""
    if result.check is None:
        return replace(result, plan=plan)
    accuracy, limit = result.check.run(result.lowered, plan), job.options.max_error
    is_over = limit is not None and over_limit(accuracy, limit) is not None
    return replace(result, plan=plan, accuracy=accuracy, is_over_limit=is_over)
