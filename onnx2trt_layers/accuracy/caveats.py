"""The warnings of a check that passed: what it could not show, and errors that are large."""

from collections.abc import Iterator, Sequence

import numpy as np

from onnx2trt_layers.accuracy.compare import NEGLIGIBLE
from onnx2trt_layers.accuracy.sample_set import Sample, SampleSet
from onnx2trt_layers.accuracy.sample_shapes import free_axes
from onnx2trt_layers.accuracy_report import Comparison, OutputError
from onnx2trt_layers.compiler.input_axes import evaluate
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.runtime.profiles import spell

#: An error is worth a warning from this part of the largest value of its output.
_NOTABLE = 0.01
_NAMED = 3


def about_shapes(lowered: Lowered, samples: SampleSet, tried: Sequence[Sample]) -> Iterator[str]:
    points = [lowered.axes.point_of(sample.feeds) for sample in tried]
    short = []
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


def about_samples(samples: Sequence[Sample]) -> Iterator[str]:
    """Outputs that any wrong engine might give too."""
    blanks = [
        {name: _blank(array, each.ignored.get(name)) for name, array in each.expected.items()}
        for each in samples
    ]
    advice = "Pass real inputs with --inputs."
    idle: dict[str, list[str]] = {}
    for name in blanks[0] if blanks else ():
        found = [blank[name] for blank in blanks]
        if all(found):
            idle.setdefault(" or ".join(dict.fromkeys(map(str, found))), []).append(f"'{name}'")
    for what, names in idle.items():
        yield f"The check shows nothing of {_some(names)}: in every sample it {what}. {advice}"
    for number, (sample, blank) in enumerate(zip(samples, blanks, strict=True), 1):
        if sample.is_given and not idle and blank and all(blank.values()):
            first = next(iter(blank.values()))
            yield f"Sample {number} of the inputs shows nothing: its output {first}."


def _blank(array: Array, ignored: Array | None) -> str | None:
    if ignored is not None and ignored.all():
        return "depends on a NaN or an integer overflow"
    if not array.size:
        return "is empty"
    if dtypes.is_float(array.dtype) and np.isnan(array).all():
        return "is all NaN"
    return "is constant" if array.size > 1 and (array == array.flat[0]).all() else None


def about_errors(comparisons: Sequence[Comparison], narrow: bool) -> Iterator[str]:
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
        if peak > max(_NOTABLE * worst, NEGLIGIBLE) and not is_one_step:
            text = f"'{name}' is off by up to {peak:.2g}, where its values lie "
            text += f"from {min(ends):.3g} to {max(ends):.3g}"
            if agreement := [error.top1 for error in errors if error.top1 is not None]:
                text += f" (top-1 agreement {min(agreement):.1%})"
            notable.append((peak / (worst or 1), text))
    if notable:
        listed = _some([text for _, text in sorted(notable, reverse=True)], "; ")
        advice = " If that is too much, limit it with --max-error." if narrow else ""
        yield f"{listed}. The mapping is right: rounding costs that much precision.{advice}"


def _some(texts: Sequence[str], separator: str = ", ") -> str:
    more = len(texts) - _NAMED
    return separator.join(texts[:_NAMED]) + (f" and {more} more" if more > 0 else "")
