"""Judges a network or an engine on one sample after another, and finds better ones in doubt."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from onnx2trt_layers.accuracy.distances import CONSTANT, EMPTY
from onnx2trt_layers.accuracy.inputs import batches
from onnx2trt_layers.accuracy.inputs.sample_set import Sample, SampleSet
from onnx2trt_layers.accuracy.subjects import Arrays, Replayed, Run, have_same_bits
from onnx2trt_layers.accuracy.verdict.rules import CHAOTIC
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy.verdict.trial import Judge, Trial
from onnx2trt_layers.accuracy_report import Comparison, OutputError
from onnx2trt_layers.network.dims import Symbol
from onnx2trt_layers.shapes.input_axes import Point

_log = logging.getLogger(__name__)

RunsOn = Callable[[Arrays], list[Run]]

_UNSTEADY = "another run on the same inputs was right, so TensorRT's kernels are unsteady"


class Hearing:
    def __init__(self, subject: Replayed, samples: SampleSet, tolerance: Tolerance) -> None:
        self.subject, self._samples = subject, samples
        self.judge = Judge(subject.lowered, samples.reference, tolerance)
        #: A second judge, which may pass what the first fails.
        self._appeal: Judge | None = None
        self._trials: dict[Sample, Trial] = {}
        #: The sample that is being judged, and the ordinary ones that have passed.
        self.sample: Sample | None = None
        self.heard: list[Sample] = []
        #: By sample, the one that took its place.
        self.better: dict[Sample, Sample] = {}
        #: By output that no sample has vouched for, the reason.
        self.doubts: dict[str, str] = {}
        self._may_calm = True

    def lenient(self) -> "Hearing":
        """For further runs, which the user's own limits may pass but never fail."""
        if not self.judge.tolerance.is_set:
            return self
        other = Hearing(self.subject, self._samples, Tolerance())
        other._appeal = self.judge
        return other

    def hear(self, sample: Sample) -> tuple[Comparison, Sample]:
        """Gives the verdict on a sample, or on one that takes its place if it cannot tell."""
        run, heard = self._verdict(sample), sample
        if not run.passed and (defined := self._samples.without_undefined(sample)):
            run, heard = self._verdict(defined), defined
            if (
                run.passed
                and defined.is_mostly_ignored
                and (other := self._samples.gentler(sample))
            ):
                run, heard = self._verdict(other), other
        elif not run.passed and not self.judge.tolerance.is_set:
            other = self._samples.second_opinion(sample)
            if other and (again := self._verdict(other)).passed:
                run, self._samples.asked_evaluator = again, True
        is_needed = self.subject.stage == "engine" or not (
            run.passed and (sample.slack or self.heard)
        )
        if self._may_calm and is_needed and not sample.variant and _is_chaotic(run):
            tried: dict[Sample, Comparison] = {}
            calmer = self._samples.calmer(
                heard, lambda x: not _is_chaotic(tried.setdefault(x, self._verdict(x)))
            )
            self._may_calm = calmer is not None
            if calmer is None and not run.passed:  # One that is as sensitive may yet have passed.
                calmer = next((other for other in tried if tried[other].passed), None)
            run, heard = (tried[calmer], calmer) if calmer else (run, heard)
        is_wild = all(error.passed or error.doubt == CHAOTIC for error in run.outputs)
        if not run.passed and (is_wild or sample.slack):
            # The whole model may magnify any rounding on such inputs. Its parts magnify less.
            in_parts = self._verdict(heard, in_parts=True)
            run = replace(in_parts, outputs=_with_doubts(in_parts, run)) if in_parts.passed else run
        self.sample, self.better[sample] = heard, heard
        if run.passed and (not sample.variant or not sample.slack):
            self._note_doubts(run, is_first=not self.heard and not sample.variant)
            self.heard += [heard] * (not sample.variant)
        return run, heard

    def in_parts(self, sample: Sample) -> Comparison:
        run = self._verdict(sample, in_parts=True)
        self._note_doubts(run, is_first=False)
        return run

    def in_batch(
        self, row: Sample, batch: Symbol, point: Point, runs_on: RunsOn | None = None
    ) -> tuple[Comparison, Sample] | None:
        """Judges each row of a larger batch as a run on `row`. Gives None if one fails."""
        lowered, runs = self._samples.lowered, list[Run]()
        for feeds, places in batches.with_row(lowered, batch, point, row.feeds):
            self.sample = Sample(feeds, {}, point=point)
            for whole in (runs_on or self.subject.runs)(feeds):
                for outputs in (batches.row_of(lowered, batch, whole.tensors, n) for n in places):
                    if not any(have_same_bits(outputs, earlier.tensors) for earlier in runs):
                        runs.append(Run(outputs, lambda names: None))
        if not runs:
            return None
        run = self._judged(row, runs, in_parts=False)
        assert self.sample is not None
        return (replace(run, shapes=self.sample.shapes), self.sample) if run.passed else None

    def _note_doubts(self, run: Comparison, *, is_first: bool) -> None:
        speaking = {error.name for error in run.outputs if error.doubt is None}
        for error in run.outputs:
            if (
                error.doubt is None
                or error.is_vouched_for
                or self._must_be_blank(error, run, speaking)
            ):
                self.doubts.pop(error.name, None)
            elif is_first and error.name in self.judge.decisions.of_data:
                self.doubts[error.name] = error.doubt

    def _must_be_blank(self, error: OutputError, run: Comparison, speaking: set[str]) -> bool:
        """By its shape, for lack of varied inputs, or as a side result of a node that speaks."""
        lowered = self.subject.lowered
        sizes = [
            math.prod(shape) for x, shape in run.shapes.items() if x not in lowered.axes.values
        ]
        shape = next((x.shape for x in lowered.signature.outputs if x.name == error.name), ())
        beside = (x.outputs for x in lowered.model.graph.nodes if error.name in x.outputs)
        return error.doubt in (EMPTY, CONSTANT) and (
            0 in shape or max(sizes, default=0) <= 1 or not speaking.isdisjoint(next(beside, ()))
        )

    def _verdict(self, sample: Sample, *, in_parts: bool = False) -> Comparison:
        _log.debug("Checking the %s at %s %s", self.subject.stage, sample.shapes, sample.variant)
        self.sample = sample
        return self._judged(sample, self.subject.runs(sample.feeds), in_parts=in_parts)

    def _judged(self, sample: Sample, runs: list[Run], *, in_parts: bool) -> Comparison:
        """Gives the verdict on the first run that fails, or else on the first run."""
        on_gpu, found = self.subject.stage == "engine", list[tuple[OutputError, ...]]()
        # Once a sample has passed whole, seeded ones are there for their shapes.
        is_further = bool(self.heard and sample.point is not None) and all(
            run.tensors[name].shape == x.shape
            for run in runs
            for name, x in sample.expected.items()
        )
        trial = self._trials.get(sample) or Trial(
            self.judge,
            sample,
            on_gpu=on_gpu,
            is_stored=self.subject.is_stored,
            is_further=is_further,
        )
        if on_gpu:  # Its noisy runs serve larger batches too.
            self._trials[sample] = trial
        for run in runs:
            errors = tuple(trial.judge(*run, in_parts=in_parts).values())
            if self._appeal and not all(error.passed for error in errors):
                errors = tuple(Trial(self._appeal, sample, on_gpu=on_gpu).judge(*run).values())
            if not all(error.passed for error in errors):
                note = f"; {_UNSTEADY}" * bool(found)
                found = [
                    tuple(x if x.passed else replace(x, detail=x.detail + note) for x in errors)
                ]
                break
            found.append(errors)
        return Comparison(self.subject.stage, sample.shapes, found[0], sample.variant)


def _with_doubts(in_parts: Comparison, whole: Comparison) -> tuple[OutputError, ...]:
    """The outputs are as sensitive as they were, and only their parts can vouch for them."""
    doubts = {error.name: error.doubt for error in whole.outputs}
    return tuple(replace(error, doubt=doubts.get(error.name)) for error in in_parts.outputs)


def _is_chaotic(run: Comparison) -> bool:
    return any(error.doubt == CHAOTIC for error in run.outputs)
