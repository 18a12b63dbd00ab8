"""Reports for a person to read."""

import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer
from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal

from onnx2trt_layers.accuracy.summary import coverage_lines, summarize
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.runtime.profiles import Range, spell_range
from onnx2trt_layers.runtime.report import (
    AppliedPass,
    Int8Report,
    Note,
    Report,
    TensorReport,
    Tuning,
)
from onnx2trt_layers.text import alike, counted, printable

_NAMED_NODES = 3


def print_report(
    report: Report,
    written: Sequence[Path],
    verify_command: str,
    picks: Path,
    quantized: Path | None = None,
) -> None:
    rows = [_tensor_row("input", tensor) for tensor in report.inputs]
    rows += [_tensor_row("output", tensor) for tensor in report.outputs]
    lines = [*table(_folded(rows)), *_further_profiles(report), ""]
    lines += [*_int8_lines(report.int8), ""] if report.int8 else ()
    if report.accuracy is None:
        lines.append("Accuracy was not checked.")
    else:
        lines += accuracy_lines(report.accuracy, " on the quantized model" * bool(report.int8))
    lines += map(_applied, report.passes)
    lines += map(_note, report.notes)
    lines += _tuning_lines(report.tuning, picks) if report.tuning else ()
    origin = report.tensorrt + (", from the cache" if report.cached else "")
    lines += [f"Wrote {path} ({decimal(report.engine_bytes)}, {origin})." for path in written]
    lines += [f"Wrote {quantized}, the quantized model."] if quantized and report.int8 else []
    if report.accuracy is None or report.accuracy.device is None:
        lines += [
            "TensorRT's kernels are unchecked, and now and then they are wrong. On a GPU, run:",
            f"  {verify_command}",
        ]
    typer.echo(printable("\n".join(lines)))


def _int8_lines(int8: Int8Report) -> Iterator[str]:
    nodes, samples = len(int8.int8_nodes), int8.calibration_samples
    yield f"Quantized {nodes} node{'s' * (nodes > 1)}, calibrated on {samples} of the samples."
    if int8.float_nodes:
        yield f"Left in float to meet --max-error: {_some(int8.float_nodes)}."
    yield f"Against the float model, on {int8.held_out_samples} that calibration did not see:"
    place = f"engine on {int8.device}" if int8.device else "quantized model on CPU"
    rows = [["run", "output", "max error", "relative L2", "top-1 agreement"]]
    for each in int8.outputs:
        top1 = "" if each.top1 is None else f"{math.floor(each.top1 * 1000) / 10:g}%"
        rows.append([place, each.name, f"{each.max_abs:.2g}", f"{each.relative_l2:.2g}", top1])
    yield from table(rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows])


def _tuning_lines(tuning: Tuning, picks: Path) -> Iterator[str]:
    failures = f", and {tuning.failures} failed" if tuning.failures else ""
    yield (
        f"Tuned on {tuning.device} for {tuning.seconds:.0f} s: "
        f"{tuning.candidates} candidates were timed{failures}."
    )
    if tuning.milliseconds == tuning.default_milliseconds:
        yield "None was faster than the default engine, which is kept."
    else:
        tuned, default = tuning.milliseconds, tuning.default_milliseconds
        yield f"A run takes {tuned:.3f} ms, and {default:.3f} ms without tuning."
    if not tuning.is_complete:
        yield "The search was not finished: more seconds may find more."
    if tuning.picks.compute_capabilities:
        yield (
            "The engine is for this kind of GPU only. To keep it portable, add "
            "--compute-capabilities portable."
        )
    yield f"To build the same engine again, use --picks {shlex.quote(str(picks))}"


def _further_profiles(report: Report) -> Iterator[str]:
    rows = [
        [f"profile {index}", name, _span(ends)]
        for index, profile in enumerate(report.profiles[1:], 1)
        for name, ends in (profile.shapes | profile.values).items()
    ]
    return table(_folded(rows))


def _folded(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Makes one of the rows that differ only in the numbers in a name, their second cell."""
    names: dict[tuple[str, ...], list[str]] = {}
    for first, name, *rest in rows:
        names.setdefault((first, *rest), []).append(name)
    shown = {
        (first, members[0]): counted(pattern, members)
        for (first, *_), group in names.items()
        for pattern, members in alike(group).items()
    }
    return [
        [first, shown[first, name], *rest] for first, name, *rest in rows if (first, name) in shown
    ]


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Aligned columns that never wrap or cut a name, so that it can be copied."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)


def _tensor_row(side: str, tensor: TensorReport) -> list[str]:
    span = _span(tensor.shapes) if any(isinstance(size, str) for size in tensor.shape) else ""
    if tensor.values is not None:
        span = f"values: {_span(tensor.values)}"
    return [side, tensor.name, tensor.dtype, f"[{', '.join(map(str, tensor.shape))}]", span]


def _span(ends: Range | None) -> str:
    return "" if ends is None else spell_range(ends)


def accuracy_lines(accuracy: AccuracyReport, subject: str = "") -> Iterator[str]:
    summaries = summarize(accuracy)
    has_scores = any(each.top1 for each in summaries)
    rows = [["check", "output", "runs", "max error", "relative L2", *["top-1"] * has_scores, ""]]
    rows += [
        [
            e.place,
            e.name,
            str(e.runs),
            e.largest,
            f"{e.relative_l2:.2g}",
            *[e.top1] * has_scores,
            e.verdict,
        ]
        for e in summaries
    ]
    yield f"Checked against {accuracy.reference}{subject}:"
    yield from table(rows)
    yield from coverage_lines(accuracy)
    yield from (f"Warning: {warning}" for warning in accuracy.warnings)
    if accuracy.engine_skipped:
        yield f"The engine was not run: {accuracy.engine_skipped}."


def _applied(applied: AppliedPass) -> str:
    return f"Pass {applied.name} changed {_some(applied.changed) or 'nothing'}."


def _note(note: Note) -> str:
    return f"Note: {note.text}" + (f" ({_some(note.nodes)})" if note.nodes else "")


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_NODES
    return ", ".join(names[:_NAMED_NODES]) + (f" and {more} more" if more > 0 else "")
