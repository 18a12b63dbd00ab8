"""Finds the first node whose output is wrong, and what is to blame for it."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy_report import AccuracyReport, Diagnosis, OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.diagnosis.probing import Arrays, Prober, RunEngine, Tensor, run_on_gpu, spread
from onnx2trt_layers.errors import Error
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.limits import MAX_SEARCH_SECONDS
from onnx2trt_layers.network import dtypes

_log = logging.getLogger(__name__)

#: A relative error under `_SLIGHT` may be the reference's own, as in its long sums. It is passed
#: over for one that is `_LEAP` times as large.
_SLIGHT, _LEAP = 1e-3, 100

Errors = Mapping[str, OutputError]
Measure = Callable[[Sequence[Tensor]], Errors]


@dataclass(frozen=True)
class _Found:
    tensor: Tensor
    error: OutputError
    #: How many tensors before it may be wrong too, and were not looked at.
    unchecked: int
    #: Whether it is wrong only while the tensors before it are not outputs.
    only_fused: bool = False
    #: An earlier node whose slight error was passed over.
    slight: str | None = None

    def blame(self, cause: str, reason: str) -> Diagnosis:
        if self.slight:
            reason += f" A far smaller error begins earlier, at '{self.slight}'."
        if self.unchecked:
            reason += f" Time ran out with {self.unchecked} earlier tensors unchecked."
        node, detail = self.tensor.node, f"{self.error.detail}. {reason}"
        return Diagnosis(cause, node.label, node.operator, self.tensor.name, detail)


def diagnosed(
    report: AccuracyReport,
    model: Model,
    lowered: Lowered,
    tolerance: Tolerance,
    engine: RunEngine = run_on_gpu,
) -> AccuracyReport:
    """The report, with a diagnosis if it has a mismatch."""
    mismatch = report.first_mismatch()
    if mismatch is None or report.failing_inputs is None or report.diagnosis is not None:
        return report
    _log.info("Looking for the first node that differs")
    output = next(error.name for error in mismatch.outputs if not error.passed)
    deadline = time.monotonic() + MAX_SEARCH_SECONDS
    case = _Case(
        model, lowered, lowered.signature.in_own_types(report.failing_inputs), output, deadline
    )
    try:
        diagnosis = case.diagnose(tolerance, engine if mismatch.stage == "engine" else None)
    except (Error, MemoryError) as error:
        reason = str(error) or "memory ran out"
        diagnosis = Diagnosis.without_node("unknown", f"The search for it stopped: {reason}")
    return replace(report, diagnosis=diagnosis)


@dataclass(frozen=True)
class _Case:
    model: Model
    lowered: Lowered
    feeds: Arrays
    #: The output that is wrong.
    output: str
    deadline: float

    def diagnose(self, tolerance: Tolerance, engine: RunEngine | None) -> Diagnosis:
        if engine is None and self.model.original is not None:
            with suppress(ReferenceFailure):  # It cannot run an operator that a pass brought in.
                return self._diagnose_passes(tolerance)
        prober = Prober(self.model, self.lowered, self.feeds, engine)
        if found := self._locate(prober, Tolerance()):
            return self._blame_network(found) if engine is None else _blame_engine(found)
        if tolerance.is_set and (found := self._locate(prober, tolerance)):
            reason = "Rounding explains that much: the tolerance that was asked for is too tight."
            return found.blame("precision", reason)
        if engine is None:
            return Diagnosis.without_node("unknown", "The model, converted again, is right.")
        return Diagnosis.without_node(
            "engine",
            "The replay is right, and so are engines built again to show the tensors inside. "
            "A stored engine may come from another model, or compute in a lower precision "
            "(say so with --fp16 or --bf16).",
        )

    def _diagnose_passes(self, tolerance: Tolerance) -> Diagnosis:
        """Compares with the model as the user's passes left it."""
        edited = replace(self.model, original=None)
        prober = Prober(edited, self.lowered, self.feeds)
        output = prober.tensors.get(self.output)
        if output is None or not prober.measure([output], tolerance)[self.output].passed:
            return replace(self, model=edited).diagnose(tolerance, None)
        return Diagnosis.without_node(
            "pass",
            "The conversion matches the model as your passes leave it, so they change what it "
            "computes. Find which with --skip-pass. If that is meant, save the edited model and "
            "convert that file.",
        )

    def _blame_network(self, found: _Found) -> Diagnosis:
        attempt = self.lowered.net.attempt
        types = {dtype for dtype, _ in self.lowered.net.facts.tensors.values()}
        if attempt.settings.precision or not types.isdisjoint(dtypes.HALVES):
            wide = attempt.with_settings(precision=None, keep_fp32=("*",))
            prober = Prober(self.model, self.lowered, self.feeds, attempt=wide)
            in_fp32 = self._locate(prober, Tolerance())
            if in_fp32 is None:
                return found.blame(
                    "precision",
                    "An FP32 conversion is right there. Keep this node, and perhaps those before "
                    "it, in FP32 with --keep-fp32.",
                )
            found = in_fp32
        if found.tensor.dtype == dtypes.FLOAT64:
            reason = "The model computes it in float64, and TensorRT in float32."
            return found.blame("unknown", reason)
        passes = "" if self.model.original is None else " One of your passes may be at fault too."
        return found.blame(
            "mapping",
            "Its layers do not compute what the node means; `onnx2trt-layers inspect` shows them. "
            f"Correct or replace its converter.{passes}",
        )

    def _locate(self, prober: Prober, tolerance: Tolerance) -> _Found | None:
        """Looks at many tensors at once; if that hides the fault, cuts the model at single ones."""
        found = self._search(prober, lambda some: prober.measure(spread(some), tolerance), {})
        if found is not None or self.output not in prober.tensors:
            return found

        def cut_in_half(some: Sequence[Tensor]) -> Errors:
            return prober.measure([some[len(some) // 2]], tolerance, alone=True)

        found = self._search(prober, cut_in_half, cut_in_half([prober.tensors[self.output]]))
        return found and replace(found, only_fused=True)

    def _search(self, prober: Prober, measure: Measure, known: Errors) -> _Found | None:
        errors = dict(known)
        found = self._narrow(prober, measure, errors, floor=0)
        if found and (floor := _floor_below_leap(prober, self.output, errors)):
            later = self._narrow(prober, measure, errors, floor)
            return replace(later, slight=found.tensor.node.label) if later else found
        return found

    def _narrow(
        self, prober: Prober, measure: Measure, measured: dict[str, OutputError], floor: float
    ) -> _Found | None:
        """Adds to `measured` until the first wrong tensor is known. Less than `floor` is right."""
        while True:
            errors = {
                name: replace(error, passed=error.passed or error.relative_l2 < floor)
                for name, error in measured.items()
            }
            trail = _trail(prober, self.output, errors)
            first = next((tensor for tensor in trail if tensor.name in errors), None)
            if first is not None:
                trail = _trail(prober, first.name, errors)
            unchecked = [tensor for tensor in trail if tensor.name not in errors]
            if not unchecked or (errors and time.monotonic() > self.deadline):
                return None if first is None else _Found(first, errors[first.name], len(unchecked))
            measured.update(measure(_likeliest(prober, unchecked, errors)))


def _floor_below_leap(prober: Prober, output: str, errors: Errors) -> float:
    """An error between the slight ones and a leap that follows them; 0 if there is no leap."""
    largest = 0.0
    for tensor in _trail(prober, output, errors):
        if tensor.name in errors and dtypes.is_float(tensor.dtype):
            error = errors[tensor.name].relative_l2
            if 0 < largest < _SLIGHT and error > _LEAP * largest:
                return math.sqrt(_LEAP) * largest
            largest = max(largest, error)
    return 0


def _trail(prober: Prober, end: str, errors: Errors) -> list[Tensor]:
    """The tensors from which an error could reach `end`: it passes through none that is right."""

    def may_be_wrong(name: str) -> bool:
        return name not in errors or not errors[name].passed

    reached = set(filter(may_be_wrong, [end]))
    for node in reversed(prober.graph.nodes):
        if not reached.isdisjoint(node.outputs):
            reached.update(filter(may_be_wrong, node.reads))
    return [tensor for name, tensor in prober.tensors.items() if name in reached]


def _likeliest(prober: Prober, unchecked: list[Tensor], errors: Errors) -> list[Tensor]:
    """Those after the latest right tensor. Skip connections keep earlier ones possible."""
    place = {name: index for index, name in enumerate(prober.tensors)}
    last = place[unchecked[-1].name]
    right = (place[name] for name, error in errors.items() if error.passed)
    start = max((index for index in right if index < last), default=-1)
    return [tensor for tensor in unchecked if place[tensor.name] > start]


def _blame_engine(found: _Found) -> Diagnosis:
    reason = "The replay of the same layers is right, so TensorRT builds or runs them wrongly."
    if found.only_fused:
        reason += (
            " The fault vanishes when the tensors before this one are outputs too, which changes "
            "what TensorRT fuses: suspect this node together with those that feed it."
        )
    return found.blame("engine", reason)
