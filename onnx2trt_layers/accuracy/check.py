"""Runs the replay, and the engine where it can run, beside the reference."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice

from onnx2trt_layers.accuracy import caveats
from onnx2trt_layers.accuracy.compare import Tolerance, blanked, distance
from onnx2trt_layers.accuracy.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.extreme_inputs import extreme_inputs
from onnx2trt_layers.accuracy.fp32_copy import in_fp32
from onnx2trt_layers.accuracy.judge import Judge, narrow_type
from onnx2trt_layers.accuracy.node_by_node import wrong_node
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.sample_set import Sample, SampleSet
from onnx2trt_layers.accuracy.sample_shapes import small_point
from onnx2trt_layers.accuracy_report import IN_FP32, AccuracyReport, Comparison, Diagnosis
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.errors import ConversionError, EngineError, Error, UsageError
from onnx2trt_layers.network import Array, DType
from onnx2trt_layers.replay.kernel import ReplayError
from onnx2trt_layers.runtime.bundle_runner import open_runner
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import Plan

_log = logging.getLogger(__name__)

Arrays = Mapping[str, Array]

#: For extreme inputs. What only they show is a gross fault, and noise may explain any error.
_COARSE = Tolerance(base=1e-3, cap=math.inf, excuses_unstable=True)
#: Below this cost, in elements, extreme inputs are drawn several times; above it, of one kind only.
_TINY, _COSTLY = 2**12, 2**29


@dataclass
class _Findings:
    comparisons: list[Comparison] = field(default_factory=list)
    further: list[Comparison] = field(default_factory=list)
    tried: list[tuple[Comparison, Sample]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The inputs of the run that is under way, or that failed.
    inputs: Arrays | None = None
    on_gpu: Sample | None = None
    device: str | None = None
    error: str | None = None
    diagnosis: Diagnosis | None = None

    def add_runs_of(self, other: "_Findings") -> None:
        self.comparisons += other.comparisons
        self.further += other.further
        self.tried += other.tried
        self.warnings += other.warnings


class _Mismatch(Exception):
    """Ends a check at the first run that fails."""


class Check:
    """Finds its inputs once, and then judges any conversion of the same model on them."""

    def __init__(self, lowered: Lowered, given: Sequence[Arrays], tolerance: Tolerance) -> None:
        self._lowered, self._given, self._tolerance = lowered, given, tolerance
        self._judge = Judge(lowered, tolerance)
        self._name, self._found = "onnxruntime", _Findings()
        #: The network that was judged last. After a failure, it is the one that failed.
        self.judged = lowered
        self._samples: SampleSet
        #: The sample on which the last full check ran the engine last.
        self._failed: Sample | None = None
        #: The network whose replay passed last, and what that found.
        self._replayed: tuple[Lowered, _Findings] | None = None
        #: Whether the last check came as far as the engine, so that the replay was right.
        self.reached_engine = False

    def prepare(self) -> AccuracyReport:
        """Finds the inputs, which needs no engine. Go on only if the report has passed."""
        with self._collecting():
            reference = Reference(self._lowered.model)
            self._name = reference.name
            self._samples = SampleSet(self._lowered, reference, self._given)
        return self._report(None)

    def run(self, lowered: Lowered, plan: Plan | None) -> AccuracyReport:
        """Checks the replay, and `plan` too where it can run."""
        skipped = "no engine was given" if plan is None else unusable_gpu(lowered.net.trt)
        with self._collecting():
            judge = self._judge_of(lowered)
            self._replay_once(judge)
            if plan is not None and not skipped:
                self._run_engine(judge, plan, chain(self._samples.samples, self._samples.largest()))
            self._add_caveats(lowered)
        self._failed = self._found.on_gpu
        return self._report(skipped)

    def unload_reference(self) -> None:
        self._samples.reference.unload()

    def passes_on_gpu(self, lowered: Lowered, plan: Plan) -> bool:
        """A quick verdict on another build of the network that was last checked in full."""
        samples = dict.fromkeys(filter(None, [self._failed, *self._samples.samples]))
        with self._collecting():
            self._run_engine(self._judge, plan, samples)
        return self._report(None).passed

    def largest_error(self, lowered: Lowered, limit: float) -> float:
        """Of the replay, on the ordinary samples. It stops at the first that is over `limit`."""
        worst = 0.0
        for sample in [sample for sample in self._samples.samples if not sample.variant]:
            outputs = blanked(lowered.replay(sample.feeds), sample.ignored)
            for name, expected in blanked(sample.expected, sample.ignored).items():
                fits = outputs[name].shape == expected.shape
                error = (
                    float(distance(outputs[name], expected).max(initial=0)) if fits else math.inf
                )
                worst = max(worst, error)
            if worst > limit:
                break
        return worst

    def inputs_of(self, run: Comparison) -> Arrays | None:
        """Those of a run in the last report."""
        feeds = next((sample.feeds for tried, sample in self._found.tried if tried is run), None)
        return feeds and self._lowered.signature.in_own_types(feeds)

    def _judge_of(self, lowered: Lowered) -> Judge:
        if self._judge.lowered is not lowered:
            self._judge = Judge(lowered, self._tolerance)
        return self._judge

    def _replay_once(self, judge: Judge) -> None:
        if self._replayed is not None and self._replayed[0] is judge.lowered:
            self._found.add_runs_of(self._replayed[1])
            return
        self._replay(judge)
        self._replayed = judge.lowered, _Findings()
        self._replayed[1].add_runs_of(self._found)

    def _replay(self, judge: Judge) -> None:
        lowered, samples = judge.lowered, self._samples
        dtype = narrow_type(lowered)
        wide = self._fp32_copy(lowered) if dtype is not None else None
        if wide is not None:
            self._check_fp32_copy(*wide)
        for number, sample in enumerate(list(samples.samples), 1):
            _log.info("Replaying the network on the CPU (%d of %d)", number, len(samples.samples))
            self._try(lowered, judge.replay, sample, samples)
        if dtype is None:
            self._try_extremes(lowered, samples)
        elif wide is not None:
            self._check_each_node(lowered, wide[0], dtype)

    def _fp32_copy(self, lowered: Lowered) -> tuple[Lowered, SampleSet] | None:
        _log.info("Converting the model in FP32 too, to judge the mapping")
        try:
            wide = in_fp32(lowered)
            if wide.model is lowered.model:
                return wide, self._samples
            return wide, self._samples.for_copy(wide)
        except (ConversionError, MemoryError, ReferenceFailure):
            self._found.warnings.append(
                "The model could not be checked in FP32 too, so a fault that is smaller than "
                "16-bit rounding would not show."
            )
            return None

    def _check_fp32_copy(self, wide: Lowered, samples: SampleSet) -> None:
        judge = self._lenient(Judge(wide, Tolerance()))
        for number, sample in enumerate(list(samples.samples), 1):
            _log.info("Replaying the FP32 network (%d of %d)", number, len(samples.samples))
            self._try(wide, judge, sample, samples, IN_FP32)
        self._try_extremes(wide, samples, IN_FP32)

    def _try_extremes(self, lowered: Lowered, samples: SampleSet, variant: str = "") -> None:
        """Only in FP32, which such values fit."""
        if not samples.is_seeded:
            return
        point = small_point(self._lowered)
        cost, judge = self._lowered.cost(point), self._lenient(Judge(lowered, _COARSE))
        for seed in range(3 if cost < _TINY else 1):
            kinds = extreme_inputs(self._lowered, point, seed)
            for kind, ladder in islice(kinds, 1 if cost > _COSTLY else None):
                _log.info("Replaying the network %s", kind)
                typed = map(lowered.signature.in_own_types, ladder)
                if (sample := samples.first_bearable(typed, kind)) is not None:
                    self._try(lowered, judge, sample, samples, variant)

    def _lenient(self, judge: Judge) -> Callable[[Sample], Comparison]:
        """The user's own limits may pass a further run, but never fail one."""

        def replay(sample: Sample) -> Comparison:
            comparison = judge.replay(sample)
            if comparison.passed or not self._tolerance.is_set:
                return comparison
            return Judge(judge.lowered, self._tolerance).replay(sample)

        return replay

    def _check_each_node(self, lowered: Lowered, wide: Lowered, dtype: DType) -> None:
        if isinstance(lowered, Staged) or self._tolerance.is_set:
            return
        _log.info("Comparing each node with its FP32 conversion")
        feeds = self._found.inputs = self._samples.samples[0].feeds
        if found := wrong_node(lowered, wide, feeds, dtype):
            node, error = found
            shapes = {name: array.shape for name, array in feeds.items()}
            self._found.further.append(Comparison("replay", shapes, (error,), "of each node alone"))
            detail = (
                f"{error.detail}. Its converter is wrong for {dtype.name}: correct or replace it."
            )
            self._found.diagnosis = Diagnosis(
                "mapping", node.label, node.operator, error.name, detail
            )
            raise _Mismatch

    def _run_engine(self, judge: Judge, plan: Plan, samples: Iterable[Sample]) -> None:
        _log.info("Loading the engine")
        self.reached_engine, self.judged = True, judge.lowered
        runner = open_runner(judge.lowered.net.trt, plan)
        runner.compile_afresh()
        run = partial(judge.engine, runner)
        for number, sample in enumerate(samples, 1):
            _log.info("Running the engine (sample %d)", number)
            self._found.device, self._found.on_gpu = cuda.device_name(), sample
            self._try(judge.lowered, run, sample, self._samples)
        runner.keep_kernels()

    def _try(
        self,
        lowered: Lowered,
        judge: Callable[[Sample], Comparison],
        sample: Sample,
        samples: SampleSet,
        variant: str = "",
    ) -> None:
        """Records the verdict on a sample, or on a better one if the sample is at fault."""
        found, self.judged = self._found, lowered
        found.inputs = sample.feeds
        comparison = judge(sample)
        if not comparison.passed:
            for better in self._better_samples(lowered, judge, sample, samples, comparison.stage):
                samples.samples[:] = [better if s is sample else s for s in samples.samples]
                sample, comparison, found.inputs = better, judge(better), better.feeds
                if not comparison.passed:
                    break
        comparison = replace(comparison, variant=f"{variant} {comparison.variant}".strip())
        (found.further if comparison.variant else found.comparisons).append(comparison)
        found.tried.append((comparison, sample))
        if not comparison.passed:
            raise _Mismatch

    def _better_samples(
        self,
        lowered: Lowered,
        judge: Callable[[Sample], Comparison],
        failed: Sample,
        samples: SampleSet,
        stage: str,
    ) -> Iterator[Sample]:
        """What must pass in place of a sample whose right outputs are in doubt."""
        if defined := samples.without_undefined(failed):
            yield defined
            if defined.is_mostly_ignored and (gentler := samples.gentler(failed)):
                yield gentler
        elif stage == "replay" and not (self._tolerance.is_set or narrow_type(lowered)):
            expected = samples.second_opinion(failed.feeds)
            if expected is not None and judge(other := replace(failed, expected=expected)).passed:
                samples.asked_evaluator = True
                yield other

    def _add_caveats(self, lowered: Lowered) -> None:
        found, samples = self._found, self._samples
        if samples.reference.after_passes:
            found.warnings.append(
                f"Your passes are not fully checked: {samples.reference.after_passes}."
            )
        if samples.asked_evaluator:
            found.warnings.append(
                "onnxruntime rejects some inputs, or disagrees with ONNX's own evaluator. "
                "There the conversion was checked against the evaluator."
            )
        found.warnings += caveats.about_shapes(self._lowered, samples, [s for _, s in found.tried])
        found.warnings += caveats.about_samples([s for s in samples.samples if not s.variant])
        found.warnings += caveats.about_errors(found.comparisons, narrow_type(lowered) is not None)

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        found = self._found = _Findings()
        self.reached_engine = False
        try:
            yield
            found.inputs = None
        except _Mismatch:
            pass
        except ReferenceFailure as failure:
            found.error = f"{failure}\n  To convert without a check, use --no-verify."
        except MemoryError:
            found.error = (
                "It needs more memory than is free. Use smaller shapes or --inputs, or --no-verify."
            )
        except ReplayError as failure:
            found.error = f"The replay stopped at {failure}"
        except (EngineError, UsageError) as failure:
            if self._given and isinstance(failure, UsageError) and not self.reached_engine:
                raise
            found.error = _cannot_run(found.inputs, failure) if found.device else str(failure)

    def _report(self, skipped: str | None) -> AccuracyReport:
        found = self._found
        inputs = found.inputs and self._lowered.signature.in_own_types(found.inputs)
        return AccuracyReport(
            self._name + (" (following our near ties)" if self._judge.near_ties else ""),
            tuple(found.comparisons),
            found.device,
            None if found.device else skipped or "the check stopped before it",
            found.error,
            found.diagnosis,
            inputs,
            tuple(found.warnings),
            tuple(found.further),
        )


def _cannot_run(feeds: Arrays | None, failure: Error) -> str:
    shapes = ", ".join(f"{name} {spell(array.shape)}" for name, array in (feeds or {}).items())
    return (
        f"The engine does not run at {shapes or 'all'}, although onnxruntime does. If you need no "
        f"such shapes, leave them out with --min-shapes or --max-shapes.\n  {failure}"
    )


def check_accuracy(
    lowered: Lowered, plan: Plan | None, samples: Sequence[Arrays], tolerance: Tolerance
) -> AccuracyReport:
    """Checks on `samples`, or on seeded inputs at several shapes if there are none."""
    check = Check(lowered, samples, tolerance)
    report = check.prepare()
    return check.run(lowered, plan) if report.passed else report
