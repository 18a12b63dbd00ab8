"""The error and the time along a model's graph, as SVG."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from onnx2trt_layers.inspection.profile import Row
from onnx2trt_layers.text import printable

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 280, 62, 14, 16, 42


#: The powers of ten that the error plot spans. What lies beyond them is drawn at the edge.
_LOWEST, _HIGHEST = -9, 1


def escaped(text: str) -> str:
    return escape(printable(text))


def _x(index: int, count: int) -> float:
    return round(_LEFT + (index + 0.5) / count * (_WIDTH - _LEFT - _RIGHT), 1)


def _y(part: float) -> float:
    return round(_HEIGHT - _BOTTOM - part * (_HEIGHT - _TOP - _BOTTOM), 1)


def svg(label: str, marks: Iterator[str], count: int) -> str:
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
    tip = escaped(f"{row.node} ({row.operator}): {value}")
    return f'<a href="#n{index + 1}"><title>{tip}</title>{mark}</a>'


def _level(error: float) -> float:
    power = math.log10(max(error, 10.0**_LOWEST)) if math.isfinite(error) else _HIGHEST
    return (min(power, _HIGHEST) - _LOWEST) / (_HIGHEST - _LOWEST)


def error_plot(rows: Sequence[Row], stages: list[str], culprit: str | None) -> Iterator[str]:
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


def time_plot(rows: Sequence[Row]) -> Iterator[str]:
    longest = max(row.milliseconds or 0 for row in rows) or 1.0
    width = max(0.8 * (_WIDTH - _LEFT - _RIGHT) / len(rows), 1)
    yield from (_grid_line(part / 4, f"{longest * part / 4:.2g}") for part in range(5))
    for index, row in enumerate(rows):
        if row.milliseconds:
            x, y = _x(index, len(rows)) - width / 2, _y(row.milliseconds / longest)
            size = f'width="{width:.1f}" height="{_y(0) - y:.1f}"'
            bar = f'<rect class="engine" x="{x:.1f}" y="{y}" {size}/>'
            yield _linked(index, row, f"{row.milliseconds:.3g} ms", bar)
