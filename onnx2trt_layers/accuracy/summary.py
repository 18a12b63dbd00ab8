"""A check's many runs in a few rows, for the text report and the page."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from onnx2trt_layers.accuracy_report import IN_FP32, OVER_LIMIT, AccuracyReport, OutputError
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.text import alike, counted, folded


def summary_table(accuracy: AccuracyReport) -> list[list[str]]:
    """Gives a heading, and the worst of the ordinary runs by place and group of outputs."""
    groups: dict[tuple[str, str], list[OutputError]] = {}
    every = [error for run in accuracy.comparisons for error in run.outputs]
    failed = {error.name for error in every if _has_failed(error)}
    gathered = alike(dict.fromkeys(error.name for error in every if error.name not in failed))
    shown = {name: counted(*group) for group in gathered.items() for name in group[1]}
    for run in accuracy.comparisons:
        place = "simulated on CPU" if run.stage == "replay" else f"engine on {accuracy.device}"
        for error in run.outputs:
            groups.setdefault((place, shown.get(error.name, error.name)), []).append(error)
    rows = [
        ["check", "output", "runs", "max error", "of values", "relative L2", "top-1", "verdict"]
    ]
    for (place, name), errors in groups.items():
        ends = [end for error in errors for end in error.span or ()]
        rows.append(
            [
                *(place, name, str(len(errors) // len({error.name for error in errors}))),
                *(_largest_error(errors), f"{min(ends):.3g} to {max(ends):.3g}" if ends else ""),
                *(f"{max(error.relative_l2 for error in errors):.2g}", _top1(errors)),
                _verdict(errors, accuracy),
            ]
        )
    kept = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*kept, strict=True)]


def rules_line(accuracy: AccuracyReport) -> Iterator[str]:
    """Counts the differing elements of the ordinary runs by the rule that explains them."""
    counts: Counter[str] = Counter()
    for error in (error for run in accuracy.comparisons for error in run.outputs):
        counts.update(error.explained, unexplained=error.unexplained)
    if listed := ", ".join(f"{count:,} {rule}" for rule, count in counts.most_common() if count):
        yield f"Differing elements by cause: {listed}."


def coverage_lines(accuracy: AccuracyReport) -> Iterator[str]:
    """Lists the shapes that were tried, and the further runs."""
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


def _has_failed(error: OutputError) -> bool:
    return not error.passed or error.detail == OVER_LIMIT


def _verdict(errors: Sequence[OutputError], accuracy: AccuracyReport) -> str:
    if any(map(_has_failed, errors)):
        return "FAILED"
    is_idle = all(error.doubt for error in errors)
    if is_idle and accuracy.inconclusive:
        return "inconclusive"
    if accuracy.rows_needed:
        return f"rows lost: --pad-outputs {accuracy.rows_needed} keeps them"
    return (
        "ok in parts"
        if is_idle and any(x.variant == "in parts" for x in accuracy.further)
        else "ok"
    )


def _largest_error(errors: Sequence[OutputError]) -> str:
    steps = [error.max_steps for error in errors if error.max_steps is not None]
    if not steps:
        return f"{max(error.max_abs for error in errors):.2g}"
    differing = max(error.differing or 0 for error in errors)
    largest = f"{max(steps):g} step" + ("" if max(steps) == 1 else "s")
    return f"{largest} ({100 * differing:.3g}% differ)" if differing else largest
