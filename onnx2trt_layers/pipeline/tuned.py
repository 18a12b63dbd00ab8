"""Hands a checked conversion to the tuner, and checks what that finds."""

import logging
from dataclasses import replace
from pathlib import Path

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.pipeline.attempts import Result, with_plan
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.reporting import engine_of
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.tensorrt import Plan
from onnx2trt_layers.tuning.tuner import Default, tune

_log = logging.getLogger(__name__)


def require_gpu(job: Job) -> None:
    if reason := unusable_gpu(job.target.trt) or job.target.other_gpu():
        raise UsageError(
            f"--tune times engines on the GPU, and {reason}. Tune on a machine with the GPU, and "
            "give the file that it writes to --picks here."
        )


def tuned_engine(job: Job, default: Result, lock: Path | None = None, workers: int = 0) -> Engine:
    """Tuners that run at the same time on one GPU must share a `lock` file."""
    assert default.plan is not None
    assert job.options.tune is not None
    best = default

    def accept(lowered: Lowered, plan: Plan) -> bool:
        nonlocal best
        result = with_plan(job, replace(default, lowered=lowered), plan)
        if not result.passed and result.accuracy is not None:
            _log.debug("A faster engine is not taken. %s", result.accuracy.explain())
        best = result if result.passed else best
        return result.passed

    is_open = not job.options.compute_capabilities
    start = Default(default.profiled, default.attempt, default.lowered, default.plan, is_open)
    tuning = tune(start, job.options.tune, accept, lock, workers)
    if default.attempt.repairs:
        _log.warning("This engine was repaired, and --picks repeats that only on such a GPU.")
    return engine_of(job, best, tuning)
