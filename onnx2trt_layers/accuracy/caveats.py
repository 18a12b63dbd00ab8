"""The warnings of a check that passed: what it could not show, and errors that are large."""

from collections.abc import Iterator, Mapping, Sequence

from onnx2trt_layers.accuracy.inputs.sample_set import Sample, SampleSet
from onnx2trt_layers.accuracy.inputs.shapes import free_axes
from onnx2trt_layers.accuracy_report import Comparison, OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.shapes.input_axes import evaluate

#: An error is worth a warning from this part of the largest value of its output, and this size.
_NOTABLE, _NEGLIGIBLE = 0.01, 1e-5
_NAMED = 3

Runs = Sequence[tuple[Comparison, Sample]]


def about_doubts(doubts: Mapping[str, str], is_given: bool) -> str | None:
    """Says why a check is inconclusive, if it is."""
    found = _some([f"'{name}' {reason}" for name, reason in doubts.items()], "; ")
    advice = "Other real inputs in" if is_given else "Real inputs in"
    return (
        f"on all inputs that were tried, {found}. {advice} --inputs would settle it."
        if doubts
        else None
    )


def rows_needed(lowered: Lowered, samples: Sequence[Sample]) -> int | None:
    """Gives the length that keeps all rows of the user's samples, if padding cuts some off."""
    given = (sample.expected for sample in samples if sample.is_given)
    most = max((int(x[name][0]) for x in given for name in lowered.model.count_outputs), default=0)
    return most if most > (lowered.net.settings.pad_outputs or 0) else None


def about_pass(lowered: Lowered, samples: SampleSet, runs: Runs, rows: int | None) -> Iterator[str]:
    if rows is not None:
        length = lowered.net.settings.pad_outputs or 0
        yield (
            f"Rows were lost: your inputs give {rows}, and --pad-outputs {length} cuts off the "
            f"last {rows - length}. --pad-outputs {rows} keeps them."
        )
    if samples.reference.after_passes:
        yield f"Your passes are not fully checked: {samples.reference.after_passes}."
    if samples.asked_evaluator:
        yield (
            "onnxruntime rejects some inputs, or disagrees with ONNX's own evaluator. "
            "There the conversion was checked against the evaluator."
        )
    yield from _about_shapes(lowered, samples, [sample for _, sample in runs])
    yield from _about_blanks(runs)
    yield from _about_errors([run for run, _ in runs if not run.variant], bool(lowered.narrow_type))


def _about_shapes(lowered: Lowered, samples: SampleSet, tried: Sequence[Sample]) -> Iterator[str]:
    points, short = [lowered.axes.point_of(sample.feeds) for sample in tried], []
    for symbol in dict.fromkeys(s for ranges in lowered.ranges for s in free_axes(ranges)):
        reached = max((point.get(symbol, 0) for point in points), default=0)
        if reached < (limit := max(ranges.ends[2][symbol] for ranges in lowered.ranges)):
            short.append(f"'{symbol.dim}' up to {reached} of {limit}")
    if short:
        cause = "the reference rejects" if samples.rejected else "it would take too long to check"
        yield (
            f"The check tried {_some(short)}: {cause} larger shapes. "
            "To check them, pass such inputs with --inputs."
        )
    elif samples.rejected:
        shapes = evaluate(lowered.axes.shapes | lowered.axes.values, samples.rejected[0])
        shown = _some([f"{name} {spell(shape)}" for name, shape in shapes.items()])
        yield f"The reference rejects all inputs at {shown}, so the engine is unchecked there."


def _about_blanks(runs: Runs) -> Iterator[str]:
    """Of outputs that only the tensors before them vouch for, and of the user's idle samples."""
    doubts: dict[str, list[str | None]] = {}
    for error in (error for run, _ in runs if not run.variant for error in run.outputs):
        doubts.setdefault(error.name, []).append(error.doubt)
    vouched = {error.name for run, _ in runs for error in run.outputs if error.is_vouched_for}
    if idle := [f"'{x}' {found[0]}" for x, found in doubts.items() if all(found) and x in vouched]:
        yield (
            f"In every sample {_some(idle, '; ')}, so the tensors inside the model were "
            "checked. Pass inputs on which it varies with --inputs."
        )
        return
    given = {sample: run for run, sample in runs if sample.is_given and not run.variant}
    for number, run in enumerate(given.values(), 1):
        if run.outputs and all(error.doubt for error in run.outputs):
            yield f"Sample {number} of the inputs shows nothing: its output {run.outputs[0].doubt}."


def _about_errors(comparisons: Sequence[Comparison], narrow: bool) -> Iterator[str]:
    """Rounding may explain an error that still spoils an output."""
    by_output: dict[str, list[OutputError]] = {}
    for error in (error for comparison in comparisons for error in comparison.outputs):
        if error.span is not None:
            by_output.setdefault(error.name, []).append(error)
    notable = []
    for name, errors in by_output.items():
        ends = [end for error in errors for end in error.span or ()]
        peak, worst = max(error.max_abs for error in errors), max(map(abs, ends))
        is_one_step = all((error.max_steps or 2) <= 1 for error in errors)
        if peak > max(_NOTABLE * worst, _NEGLIGIBLE) and not is_one_step:
            text = f"'{name}' is off by up to {peak:.2g}, where its values lie "
            text += f"from {min(ends):.3g} to {max(ends):.3g}"
            if agreement := [error.top1 for error in errors if error.top1 is not None]:
                text += f" (top-1 agreement {min(agreement):.1%})"
            notable.append((peak / (worst or 1), text))
    if notable:
        listed = _some([text for _, text in sorted(notable, reverse=True)], "; ")
        has_ties = any("tie" in rule for x in by_output.values() for e in x for rule in e.explained)
        cause = (
            "rounding, and near ties that go the other way, cost" if has_ties else "rounding costs"
        )
        advice = " If that is too much, limit it with --max-error." if narrow else ""
        yield f"{listed}. The conversion is right: {cause} that much.{advice}"


def _some(texts: Sequence[str], separator: str = ", ") -> str:
    more = len(texts) - _NAMED
    return separator.join(texts[:_NAMED]) + (f" and {more} more" if more > 0 else "")
