"""A conversion's verdict, and the error and time at each node, as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from html import escape

from onnx2trt_layers.accuracy.summary import coverage_lines, rules_line, summary_table
from onnx2trt_layers.accuracy_report import AccuracyReport, OutputError
from onnx2trt_layers.inspection.plots import error_plot, escaped, svg, time_plot
from onnx2trt_layers.inspection.profile import GraphProfile, Row
from onnx2trt_layers.runtime.profiles import spell, spell_range
from onnx2trt_layers.text import printable_message

_STAGES = {"replay": "Simulated on the CPU", "engine": "Engine on the GPU"}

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
#nodes td:nth-child(2) { min-width: 16em; } #nodes td:nth-child(3) { overflow-wrap: normal; }
pre.warning { border-color: var(--engine); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .3em 1.5em; }
dt { font-weight: bold; } dd { margin: 0; overflow-wrap: anywhere; }
th button { all: unset; cursor: pointer; } th button:focus-visible { outline: auto; }
th[aria-sort=ascending]::after { content: " ▲"; }
th[aria-sort=descending]::after { content: " ▼"; }
tr { scroll-margin-top: 5em; } tr:target { background: #8883; }
"""
#: Numbers sort from the largest first, and empty cells always come last.
_SCRIPT = """
for (const head of document.querySelectorAll("th")) head.addEventListener("click", () => {
  const table = head.closest("table"), isNumber = head.classList.contains("number");
  const last = head.getAttribute("aria-sort");
  const down = last ? last === "ascending" : isNumber && head.cellIndex > 0;
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", down ? "descending" : "ascending");
  const text = row => row.cells[head.cellIndex].textContent.replace("✗", "").trim();
  const number = cell => cell === "inf" || cell === "nan" ? Number.MAX_VALUE : parseFloat(cell);
  const order = (a, b) =>
    (isNumber && number(a) - number(b)) || a.localeCompare(b, "en", {numeric: true});
  const keyed = [...table.tBodies[0].rows].map(row => [text(row), row]);
  keyed.sort(([a], [b]) => !a - !b || (down ? order(b, a) : order(a, b)));
  for (const [, row] of keyed) table.tBodies[0].append(row);
});
"""


def render_page(title: str, accuracy: AccuracyReport | None, profile: GraphProfile) -> str:
    rows = profile.rows
    stages = [stage for stage in _STAGES if any(stage in row.errors for row in rows)]
    timed = any(row.milliseconds is not None for row in rows)
    allowed = b64encode(sha256(_SCRIPT.encode()).digest()).decode()  # No other script may run.
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; style-src 'unsafe-inline';"
        f" script-src 'sha256-{allowed}'\">",
        f"<title>{escaped(title)}</title><style>{_STYLE}</style><h1>{escaped(title)}</h1>",
        *_summary(accuracy, profile),
    ]
    if stages:
        culprit = accuracy.diagnosis.node if accuracy and accuracy.diagnosis else None
        legend = [f'<span class="{stage}">● {_STAGES[stage]}</span>' for stage in stages]
        parts += [
            "<h2>Error along the graph</h2>",
            "<p>Relative L2 error of each node's output against the reference.<br>",
            " &nbsp; ".join([*legend, '<span class="bad">● More than rounding explains</span>']),
            f"</p>{svg('Error at each node', error_plot(rows, stages, culprit), len(rows))}",
        ]
    if timed:
        parts += [
            "<h2>Time along the graph</h2>",
            "<p>Milliseconds on the GPU. Nodes that are fused share their kernel's time.</p>",
            svg("Time at each node", time_plot(rows), len(rows)),
        ]
    parts += ["<h2>Nodes</h2>", *_coverage(profile), *_table(rows, stages, timed)]
    return "\n".join([*parts, f"<script>{_SCRIPT}</script></html>\n"])


def _summary(accuracy: AccuracyReport | None, profile: GraphProfile) -> Iterator[str]:
    style, headline, text = _verdict(accuracy)
    yield f'<pre class="{style}"><b>{headline}</b> {escape(printable_message(text))}</pre>'
    for warning in accuracy.warnings if accuracy else ():
        yield f'<pre class="warning">{escaped(warning)}</pre>'
    ranges = (
        f"{name}: " + (spell(ends.min) if ends.min == ends.max else spell_range(ends))
        for name, ends in profile.ranges
    )
    facts = {
        "Precision": [profile.precision],
        "Ranges": list(ranges),
        "Coverage": list(coverage_lines(accuracy)) if accuracy else [],
        "Notes": [
            note.text + (f" ({len(note.nodes)} nodes)" if note.nodes else "")
            for note in profile.notes
        ],
    }
    yield "<dl>"
    for term, lines in facts.items():
        yield f"<dt>{term}<dd>{'<br>'.join(map(escaped, lines))}" if lines else ""
    yield "</dl>"
    if accuracy is not None and accuracy.comparisons:
        yield from _outputs(accuracy)


def _verdict(accuracy: AccuracyReport | None) -> tuple[str, str, str]:
    """Gives a style, a headline and a text. Only an engine that ran on a GPU is shown in green."""
    if accuracy is None:
        return "warning", "Not checked.", "The outputs were not compared with onnxruntime's."
    if accuracy.inconclusive:
        return "warning", "Inconclusive.", accuracy.explain()
    if accuracy.failed:
        return "failed", "Failed.", accuracy.explain()
    if accuracy.device:
        return "passed", "Passed on the GPU.", f"{accuracy.explain()} It ran on {accuracy.device}."
    reason = f": {accuracy.engine_skipped}" if accuracy.engine_skipped else ""
    text = f"The engine was not run{reason}. TensorRT's kernels are unchecked."
    return (
        "warning",
        "Only simulated on the CPU.",
        f"{text}\n  In the simulation: {accuracy.explain()}",
    )


def _outputs(accuracy: AccuracyReport) -> Iterator[str]:
    heading, *rows = summary_table(accuracy)
    yield "<h2>Outputs</h2><table>" + _head(heading[:2], heading[2:])
    for place, name, *cells in rows:
        numbers = "".join(f'<td class="number">{cell}' for cell in cells)
        style = ' class="bad"' if cells[-1] == "FAILED" else ""
        yield f"<tr{style}><td>{escaped(place)}<td>{escaped(name)}{numbers}"
    yield "</table>"
    yield from (f"<p>{line}</p>" for line in rules_line(accuracy))


def _coverage(profile: GraphProfile) -> Iterator[str]:
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in profile.shapes.items())
    compared = sum(bool(row.errors) for row in profile.rows)
    at = f", at {escaped(shapes)}" if shapes else ""
    yield f"<p>{compared} of {len(profile.rows)} nodes that read data were compared{at}."
    if profile.problem:
        yield f"Measuring stopped early: {escaped(profile.problem)}"
    elif compared < len(profile.rows):
        yield "The others give nothing that could be an output."
    yield "Click a heading to sort.</p>"


def _head(words: Sequence[str], numbers: Sequence[str], first: str = "") -> str:
    cells = [f"<th><button>{word}</button>" for word in words]
    cells += (f'<th class="number"><button>{head}</button>' for head in numbers)
    return f"<thead><tr>{first}{''.join(cells)}<tbody>"


def _table(rows: Sequence[Row], stages: list[str], timed: bool) -> Iterator[str]:
    heads = [f"{stage}: {what}" for stage in stages for what in ("relative L2", "max error")]
    place = '<th class="number"><button>#</button>'
    yield '<table id="nodes">' + _head(["node", "operator"], heads + ["ms"] * timed, place)
    for number, row in enumerate(rows, 1):
        cells = [_error_cells(row.errors.get(stage)) for stage in stages]
        if timed:
            time = "" if row.milliseconds is None else f"{row.milliseconds:.3g}"
            cells.append(f'<td class="number">{time}')
        names = f"<td>{escaped(row.node)}<td>{escaped(row.operator)}"
        yield f'<tr id="n{number}"><td class="number">{number}{names}{"".join(cells)}'
    yield "</table>"


def _error_cells(error: OutputError | None) -> str:
    if error is None:
        return "<td><td>"
    cell, mark = ('<td class="number">', "") if error.passed else ('<td class="number bad">', "✗ ")
    return f"{cell}{mark}{error.relative_l2:.2g}{cell}{error.max_abs:.2g}"
