"""Keeps as few nodes in FP32 as bring the outputs within `--max-error`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from onnx2trt_layers.accuracy_report import OVER_LIMIT, AccuracyReport, Comparison, OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline.trials import computing_nodes, fewest, quietly

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy.check import Check

_log = logging.getLogger(__name__)

_REASON = "to stay within --max-error"


def within_limit(
    lower_with: Callable[[Settings], Lowered], lowered: Lowered, check: Check, limit: float
) -> Lowered:
    """A network whose replay is within `limit`, or else the most exact one."""
    nodes = computing_nodes(lowered, dtypes.HALVES)
    best = lowered

    def suffice(kept: Sequence[str]) -> bool:
        nonlocal best
        _log.info("Meeting --max-error: trying %d of %d nodes in FP32", len(kept), len(nodes))
        with quietly():
            tried = (
                lower_with(lowered.net.settings.with_fp32_nodes(kept, _REASON)) if kept else lowered
            )
            is_within = check.largest_error(tried, limit) <= limit
        if is_within or len(kept) == len(nodes):
            best = tried
        return is_within

    if nodes and not suffice([]) and suffice(nodes):
        fewest(nodes, suffice)
    return best


def over_limit(report: AccuracyReport, limit: float) -> tuple[Comparison, OutputError] | None:
    """The largest error of the ordinary runs, if it is too large."""
    errors = [(run, error) for run in report.comparisons for error in run.outputs]
    worst = max(errors, key=lambda pair: pair[1].max_abs, default=None)
    return worst if worst is not None and worst[1].max_abs > limit else None


def limit_failure(
    check: Check, report: AccuracyReport, limit: float, *, all_in_fp32: bool
) -> AccuracyReport:
    """`report`, failed if it is over the limit."""
    if (worst := over_limit(report, limit)) is None:
        return report
    run, error = worst
    text = f"In the {run.stage}, '{error.name}' is off by {error.max_abs:.3g}, "
    text += f"and --max-error is {limit:g}."
    if all_in_fp32:
        text += " No further node can be kept in FP32"
        text += ", whose products a GPU rounds to TF32." if run.stage == "engine" else "."
    marked = (
        replace(
            each,
            outputs=tuple(
                replace(e, detail=OVER_LIMIT) if e.max_abs > limit else e for e in each.outputs
            ),
        )
        for each in report.comparisons
    )
    return replace(
        report, comparisons=tuple(marked), error=text, failing_inputs=check.inputs_of(run)
    )
