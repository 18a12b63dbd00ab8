"""Draws the error and the time along a model's graph as one HTML page that needs no other file."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from onnx2trt_layers.accuracy_report import AccuracyReport, OutputError
from onnx2trt_layers.diagnosis.profile import GraphProfile, Row
from onnx2trt_layers.text import printable

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 280, 62, 14, 16, 42
#: The powers of ten that the error plot spans. What lies beyond them is drawn at the edge.
_LOWEST, _HIGHEST = -9, 1
_STAGES = {"replay": "Replay on the CPU", "engine": "Engine on the GPU"}

_STYLE = """
:root { color-scheme: light dark; --replay: #2f7ed8; --engine: #c77c00; --bad: #e0343f;
  --good: #1f9d55; --faint: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; } h2 { font-size: 1.15em; margin: 1.6em 0 .3em; }
h1, pre, td { overflow-wrap: anywhere; }
pre { font: inherit; white-space: pre-wrap; padding: .7em 1em; background: #8881;
  border-left: 4px solid var(--faint); }
pre.passed { border-color: var(--good); } pre.failed { border-color: var(--bad); }
svg { width: 100%; } svg text { font-size: 12px; fill: currentColor; }
.grid { stroke: var(--faint); } .culprit { stroke: var(--bad); stroke-dasharray: 4 3; }
.replay { color: var(--replay); } .engine { color: var(--engine); } .bad { color: var(--bad); }
circle, rect { fill: currentColor; } polyline { fill: none; stroke: currentColor; opacity: .6; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .15em .6em; text-align: left; border-bottom: 1px solid var(--faint); }
th { position: sticky; top: 0; background: Canvas; }
.number { text-align: right; } td.number { white-space: nowrap; }
td:nth-child(2) { min-width: 16em; } td:nth-child(3) { overflow-wrap: normal; }
tr { scroll-margin-top: 5em; } tr:target { background: #8883; }
"""


def render_page(title: str, accuracy: AccuracyReport | None, profile: GraphProfile) -> str:
    rows = profile.rows
    stages = [stage for stage in _STAGES if any(stage in row.errors for row in rows)]
    timed = any(row.milliseconds is not None for row in rows)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>",
        *_summary(accuracy, profile),
    ]
    if stages:
        culprit = accuracy.diagnosis.node if accuracy and accuracy.diagnosis else None
        legend = [f'<span class="{stage}">● {_STAGES[stage]}</span>' for stage in stages]
        parts += [
            "<h2>Error along the graph</h2>",
            "<p>Relative L2 error of each node's output against the reference.<br>",
            " &nbsp; ".join([*legend, '<span class="bad">● More than rounding explains</span>']),
            f"</p>{_svg('Error at each node', _error_plot(rows, stages, culprit), len(rows))}",
        ]
    if timed:
        parts += [
            "<h2>Time along the graph</h2>",
            "<p>Milliseconds on the GPU. Nodes that are fused share their kernel's time.</p>",
            _svg("Time at each node", _time_plot(rows), len(rows)),
        ]
    return "\n".join([*parts, "<h2>Nodes</h2>", *_table(rows, stages, timed), "</html>\n"])


def _text(text: str) -> str:
    return escape(printable(text))


def _summary(accuracy: AccuracyReport | None, profile: GraphProfile) -> Iterator[str]:
    if accuracy is None:
        yield "<pre>Accuracy was not checked.</pre>"
    else:
        outcome = "passed" if accuracy.passed else "failed"
        yield f'<pre class="{outcome}">{_text(accuracy.explain())}</pre>'
        if accuracy.engine_skipped:
            yield f"<p>The engine was not run: {_text(accuracy.engine_skipped)}.</p>"
        elif accuracy.device:
            yield f"<p>The engine ran on {_text(accuracy.device)}.</p>"
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in profile.shapes.items())
    compared = sum(bool(row.errors) for row in profile.rows)
    at = f", at {_text(shapes)}" if shapes else ""
    yield f"<p>{compared} of {len(profile.rows)} nodes were compared{at}.</p>"
    if profile.problem:
        yield f"<p>Measuring stopped early: {_text(profile.problem)}</p>"


def _x(index: int, count: int) -> float:
    return round(_LEFT + (index + 0.5) / count * (_WIDTH - _LEFT - _RIGHT), 1)


def _y(part: float) -> float:
    return round(_HEIGHT - _BOTTOM - part * (_HEIGHT - _TOP - _BOTTOM), 1)


def _svg(label: str, marks: Iterator[str], count: int) -> str:
    ticks = (
        f'<text x="{_x(index, count)}" y="{_y(0) + 20}" text-anchor="middle">{index + 1}</text>'
        for index in range(0, count, math.ceil(count / 12))
    )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(ticks)}'
        f'<text x="{_x(0, 1)}" y="{_HEIGHT - 4}" text-anchor="middle">node</text>'
        f"{''.join(marks)}</svg>"
    )


def _grid_line(part: float, label: str) -> str:
    y = _y(part)
    return (
        f'<line class="grid" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y}" y2="{y}"/>'
        f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{label}</text>'
    )


def _linked(index: int, row: Row, value: str, mark: str) -> str:
    tip = _text(f"{row.node} ({row.operator}): {value}")
    return f'<a href="#n{index + 1}"><title>{tip}</title>{mark}</a>'


def _level(error: float) -> float:
    power = math.log10(max(error, 10.0**_LOWEST)) if math.isfinite(error) else _HIGHEST
    return (min(power, _HIGHEST) - _LOWEST) / (_HIGHEST - _LOWEST)


def _error_plot(rows: Sequence[Row], stages: list[str], culprit: str | None) -> Iterator[str]:
    for power in range(_LOWEST, _HIGHEST + 1, 2):
        edge = {_LOWEST: "≤ ", _HIGHEST: "≥ "}.get(power, "")
        yield _grid_line(_level(10.0**power), f"{edge}1e{power}")
    for x in [_x(index, len(rows)) for index, row in enumerate(rows) if row.node == culprit][:1]:
        yield f'<line class="culprit" x1="{x}" x2="{x}" y1="{_y(0)}" y2="{_y(1)}"/>'
    for stage in stages:
        errors = {index: row.errors[stage] for index, row in enumerate(rows) if stage in row.errors}
        places = {i: (_x(i, len(rows)), _y(_level(e.relative_l2))) for i, e in errors.items()}
        points = " ".join(f"{x},{y}" for x, y in places.values())
        yield f'<polyline class="{stage}" points="{points}"/>'
        for index, (x, y) in places.items():
            style = stage if errors[index].passed else "bad"
            dot = f'<circle class="{style}" cx="{x}" cy="{y}" r="{4 if len(places) < 100 else 2}"/>'
            yield _linked(index, rows[index], f"{errors[index].relative_l2:.2g}", dot)


def _time_plot(rows: Sequence[Row]) -> Iterator[str]:
    longest = max(row.milliseconds or 0 for row in rows) or 1.0
    width = max(0.8 * (_WIDTH - _LEFT - _RIGHT) / len(rows), 1)
    yield from (_grid_line(part / 4, f"{longest * part / 4:.2g}") for part in range(5))
    for index, row in enumerate(rows):
        if row.milliseconds:
            x, y = _x(index, len(rows)) - width / 2, _y(row.milliseconds / longest)
            size = f'width="{width:.1f}" height="{_y(0) - y:.1f}"'
            bar = f'<rect class="engine" x="{x:.1f}" y="{y}" {size}/>'
            yield _linked(index, row, f"{row.milliseconds:.3g} ms", bar)


def _table(rows: Sequence[Row], stages: list[str], timed: bool) -> Iterator[str]:
    heads = [f"{stage}: {what}" for stage in stages for what in ("relative L2", "max error")]
    numbers = "".join(f'<th class="number">{head}' for head in heads + ["ms"] * timed)
    yield f'<table><tr><th class="number">#<th>node<th>operator{numbers}'
    for number, row in enumerate(rows, 1):
        cells = [_error_cells(row.errors.get(stage)) for stage in stages]
        if timed:
            time = "" if row.milliseconds is None else f"{row.milliseconds:.3g}"
            cells.append(f'<td class="number">{time}')
        names = f"<td>{_text(row.node)}<td>{_text(row.operator)}"
        yield f'<tr id="n{number}"><td class="number">{number}{names}{"".join(cells)}'
    yield "</table>"


def _error_cells(error: OutputError | None) -> str:
    if error is None:
        return "<td><td>"
    cell, mark = ('<td class="number">', "") if error.passed else ('<td class="number bad">', "✗ ")
    return f"{cell}{mark}{error.relative_l2:.2g}{cell}{error.max_abs:.2g}"
