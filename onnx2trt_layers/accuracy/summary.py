"""A check's many runs in a few rows, for the text report and the page."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx2trt_layers.accuracy_report import (
    IN_FP32,
    ONLY_TIES,
    OVER_LIMIT,
    AccuracyReport,
    OutputError,
)
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.text import alike, counted, folded


class OutputSummary(NamedTuple):
    #: Such as "replay on CPU".
    place: str
    name: str
    runs: int
    largest: str
    relative_l2: float
    #: Empty unless the output looks like scores.
    top1: str
    verdict: str


def summarize(accuracy: AccuracyReport) -> list[OutputSummary]:
    """The worst of the ordinary runs, for each stage and output. Like outputs share a row."""
    groups: dict[tuple[str, str], list[OutputError]] = {}
    names = dict.fromkeys(error.name for run in accuracy.comparisons for error in run.outputs)
    failed = {
        e.name for run in accuracy.comparisons for e in run.outputs if _verdict([e]) == "FAILED"
    }
    gathered = alike(name for name in names if name not in failed)
    shown = {name: counted(*group) for group in gathered.items() for name in group[1]}
    for run in accuracy.comparisons:
        place = f"{run.stage} on {'CPU' if run.stage == 'replay' else accuracy.device}"
        for error in run.outputs:
            groups.setdefault((place, shown.get(error.name, error.name)), []).append(error)
    return [
        OutputSummary(
            place,
            name,
            len(errors) // len({error.name for error in errors}),
            _largest_error(errors),
            max(error.relative_l2 for error in errors),
            _top1(errors),
            _verdict(errors),
        )
        for (place, name), errors in groups.items()
    ]


def coverage_lines(accuracy: AccuracyReport) -> Iterator[str]:
    """The shapes that were tried, and the further runs."""
    runs = accuracy.comparisons + accuracy.further
    tried: dict[str, dict[str, None]] = {}
    for name, shape in (item for run in runs for item in run.shapes.items()):
        tried.setdefault(name, {})[spell(shape) or "a scalar"] = None
    by_shapes: dict[str, list[str]] = {}
    for name, shapes in tried.items():
        by_shapes.setdefault(", ".join(shapes), []).append(name)
    for listed, names in by_shapes.items():
        yield f"Shapes tried for {', '.join(folded(names))}: {listed}"
    variants = (run.variant.removeprefix(f"{IN_FP32} ") for run in accuracy.further)
    if listed := ", ".join(dict.fromkeys(variants)):
        yield f"Also checked {listed}."


def _top1(errors: Sequence[OutputError]) -> str:
    agreement = [error.top1 for error in errors if error.top1 is not None]
    return f"{math.floor(min(agreement) * 1000) / 10:g}%" if agreement else ""


def _verdict(errors: Sequence[OutputError]) -> str:
    if any(not error.passed or error.detail == OVER_LIMIT for error in errors):
        return "FAILED"
    return "ok layer by layer" if any(error.detail == ONLY_TIES for error in errors) else "ok"


def _largest_error(errors: Sequence[OutputError]) -> str:
    steps = [error.max_steps for error in errors if error.max_steps is not None]
    if not steps:
        return f"{max(error.max_abs for error in errors):.2g}"
    differing = max(error.differing or 0 for error in errors)
    largest = f"{max(steps):g} step" + ("" if max(steps) == 1 else "s")
    return f"{largest} ({100 * differing:.3g}% differ)" if differing else largest
