"""The runs of a check, in order: the reference, one proof of the mapping, and the engine."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice

from onnx2trt_layers.accuracy import caveats
from onnx2trt_layers.accuracy.distances import distance
from onnx2trt_layers.accuracy.fp32_copy import in_fp32
from onnx2trt_layers.accuracy.hearing import Hearing
from onnx2trt_layers.accuracy.inputs import batches
from onnx2trt_layers.accuracy.inputs.sample_set import Sample, SampleSet
from onnx2trt_layers.accuracy.node_by_node import wrong_node
from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.subjects import Built, Replayed
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy_report import IN_FP32, AccuracyReport, Comparison, Diagnosis
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import ConversionError, EngineError, UsageError
from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import ReplayError
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import Plan

_log = logging.getLogger(__name__)

Arrays = Mapping[str, Array]

#: In elements of all tensors together: what is simulated on the CPU beside an engine's runs.
_BESIDE_ENGINE = 2**25
#: The relative error that an FP32 copy may have without a look at the noise.
_SLACK = 2e-4


@dataclass
class _Findings:
    runs: list[tuple[Comparison, Sample]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inconclusive: str | None = None
    device: str | None = None
    error: str | None = None
    diagnosis: Diagnosis | None = None


class _Mismatch(Exception):
    """Ends a check at the first run that fails."""


class Check:
    """Finds its inputs once, and then judges any conversion of the same model on them."""

    def __init__(
        self,
        lowered: Lowered,
        given: Sequence[Arrays],
        tolerance: Tolerance,
        skipped: str | None,
        reference: Reference | None = None,
    ) -> None:
        """`skipped` says why no engine will be run, if none will."""
        self.lowered, self.given, self._tolerance = lowered, given, tolerance
        self._skipped, self._name = skipped, "onnxruntime"
        self.reference = reference or Reference(lowered.model)
        self._samples: SampleSet | None = None
        #: The network whose mapping was proved last, and what that found.
        self._proved: tuple[Lowered, _Findings] | None = None
        self._found = _Findings()
        self._hearing: Hearing | None = None
        self._failed: Sample | None = None

    @property
    def samples(self) -> SampleSet:
        if self._samples is None:
            self._name = self.reference.name
            self._samples = SampleSet(self.lowered, self.reference, self.given)
        return self._samples

    @property
    def judged(self) -> Lowered:
        """The network that was judged last. After a failure, it is the one that failed."""
        return self._hearing.subject.lowered if self._hearing else self.lowered

    def run(
        self, lowered: Lowered, plan: Plan | None = None, *, is_stored: bool = False
    ) -> AccuracyReport:
        """Checks the network, and `plan` too where it can run. A stored one may be anyone's."""
        with self._collecting():
            self._prove_once(lowered)
            if plan is not None and not self._skipped:
                _log.info("Running the engine beside onnxruntime")
                self._run_engine(lowered, plan, is_stored)
        return self._report(lowered)

    def passes_on_gpu(self, lowered: Lowered, plan: Plan) -> bool:
        """Gives a quick verdict on another build of a network whose engine has failed."""
        with self._collecting():
            samples = dict.fromkeys(filter(None, [self._failed, *self.samples.samples]))
            self._hear(Hearing(Built(lowered, plan), self.samples, self._tolerance), samples)
            return True
        return False

    def largest_error(self, lowered: Lowered, limit: float) -> float:
        """Simulates the ordinary samples, and stops at the first whose error is over `limit`."""
        worst = 0.0
        for sample in (each for each in self.samples.samples if not each.variant):
            for name, array in lowered.replay(sample.feeds).items() if worst <= limit else ():
                if array.shape != sample.expected[name].shape:
                    return math.inf
                errors = distance(array, sample.expected[name])
                is_defined = ~sample.ignored.get(name, errors < 0)
                worst = max(worst, float(errors.max(initial=0, where=is_defined)))
        return worst

    def inputs_of(self, run: Comparison) -> Arrays | None:
        """Gives those of a run in the last report."""
        feeds = next((sample.feeds for tried, sample in self._found.runs if tried is run), None)
        return feeds and self.lowered.signature.in_own_types(feeds)

    def _prove_once(self, lowered: Lowered) -> None:
        if self._proved is None or self._proved[0] is not lowered:
            _log.info("Simulating the network on the CPU beside onnxruntime")
            self._prove(lowered)
            self._proved = lowered, self._found
        found = self._proved[1]
        self._found = replace(found, runs=[*found.runs], warnings=[*found.warnings])

    def _prove(self, lowered: Lowered) -> None:
        """Shows that the layers compute the nodes, in FP32, where no rounding hides a fault."""
        samples, is_staged = self.samples, lowered.is_staged
        budget = math.inf if self._skipped or is_staged else _BESIDE_ENGINE
        if self._skipped:
            samples.add_batches()
        affordable = [each for each in samples.samples if samples.cost(each) <= budget]
        small = samples.small(budget)
        if lowered.narrow_type and (small or affordable):
            # In 16 bits the user's own samples are enough, or else the typical one.
            narrow = [each for each in affordable if each.is_given] or affordable[:1]
            is_covered = not self.given and small is not None and len(affordable) > 2
            self._prove_in_fp32(lowered, affordable[is_covered:], small)
            affordable = narrow
        hearing = Hearing(Replayed(lowered), samples, self._tolerance)
        self._hear(hearing, affordable)
        if self._skipped:
            self._conclude(hearing)
        if small and not lowered.narrow_type:
            self._hear(hearing.lenient(), samples.extremes())
        is_unproved = lowered.narrow_type or not (affordable or small)
        if is_unproved and not (is_staged or self._tolerance.is_set):
            self._check_each_node(hearing, small or samples.samples[0])

    def _prove_in_fp32(
        self, lowered: Lowered, affordable: list[Sample], small: Sample | None
    ) -> None:
        try:
            wide, samples = in_fp32(lowered, self.lowered), self.samples
            if wide.model.proto is not lowered.model.proto:
                samples = samples.for_copy(wide, affordable)
                affordable = samples.samples
        except (ConversionError, MemoryError, ReferenceFailure):
            self._found.warnings.append(
                "The model could not be checked in FP32 too, so a fault that is smaller than "
                "16-bit rounding would not show."
            )
            return
        hearing = Hearing(Replayed(wide), samples, self._tolerance).lenient()
        affordable = [replace(each, slack=_SLACK) for each in affordable]
        self._hear(hearing, chain(affordable, samples.extremes() if small else ()), IN_FP32)

    def _check_each_node(self, hearing: Hearing, sample: Sample) -> None:
        self._hearing, hearing.sample = hearing, sample
        with suppress(ReferenceFailure):  # It cannot show the tensors that a pass brought in.
            found = wrong_node(hearing.judge, sample)
            errors = () if found is None else (found[1],)
            run = Comparison("replay", sample.shapes, errors, "node by node")
            self._found.runs.append((run, sample))
            if found is not None:
                node, error = found
                detail = (
                    f"given the right inputs, {error.detail}. Correct or replace its converter."
                )
                self._found.diagnosis = Diagnosis(
                    "mapping", node.label, node.operator, error.name, detail
                )
                raise _Mismatch

    def _run_engine(self, lowered: Lowered, plan: Plan, is_stored: bool) -> None:
        self._found.device, self._hearing = cuda.device_name(), None
        engine, samples = Built(lowered, plan, is_stored=is_stored), self.samples
        hearing = Hearing(engine, samples, self._tolerance)
        try:
            self._hear(hearing, chain(samples.samples, samples.largest()))
            self._run_batches(hearing, engine)
            self._conclude(hearing)
        finally:
            self._failed = hearing.sample
        engine.runner.keep_kernels()

    def _run_batches(self, hearing: Hearing, engine: Built) -> None:
        """Where rows do meet, or the engine is wrong, the reference runs the whole batch."""
        samples, lowered = self.samples, self.lowered
        if (batch := batches.batch_axis(lowered)) is None or (
            row := samples.one_row(batch)
        ) is None:
            self._hear(hearing, samples.add_batches())
            return
        row = hearing.better.get(row, row)
        points = batches.larger_batches(lowered, batch, samples.point_of(row))
        if not engine.is_small and len(points) > 1:
            # Kernels are slow to compile: the small batch gets its own, the large one the general.
            runs, on_own_kernels = [], partial(engine.runs, general=False)
            if engine.wants_another_shape:
                runs.append(hearing.in_batch(row, batch, points[0], on_own_kernels))
            if all(runs) and (run := hearing.in_batch(row, batch, points[-1])):
                self._found.runs += (*filter(None, runs), run)
                return
        for point in points:
            if samples.is_cheap(point) and point in samples.tried:
                continue
            if (run := hearing.in_batch(row, batch, point)) is not None:
                self._found.runs.append(run)
            else:
                self._hear(hearing, samples.at(point))
                self._hear(hearing, islice(samples.add_batches(), 1, None))
                return

    def _hear(self, hearing: Hearing, samples: Iterable[Sample], variant: str = "") -> None:
        self._hearing = hearing
        for sample in samples:
            run, heard = hearing.hear(sample)
            self._record(replace(run, variant=f"{variant} {run.variant}".strip()), heard)

    def _record(self, run: Comparison, sample: Sample) -> None:
        self._found.runs.append((run, sample))
        if not run.passed:
            raise _Mismatch

    def _conclude(self, hearing: Hearing) -> None:
        """Judges the model in parts, and on other inputs, if an output has shown nothing yet."""
        if hearing.doubts and (sample := next(iter(hearing.heard), None)):
            self._record(replace(hearing.in_parts(sample), variant="in parts"), sample)
            self._hear(hearing, islice(self.samples.speaking(sample, hearing.doubts), 4))
        self._found.inconclusive = caveats.about_doubts(hearing.doubts, bool(self.given))

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        self._found = _Findings()
        try:
            yield
        except _Mismatch:
            pass
        except ReferenceFailure as failure:
            self._found.error = f"{failure}\n  To convert without a check, use --no-verify."
        except MemoryError:
            self._found.error = (
                "It needs more memory than is free. Use smaller shapes or --inputs, or --no-verify."
            )
        except ReplayError as failure:
            self._found.error = f"The simulation on the CPU stopped at {failure}"
        except (EngineError, UsageError) as failure:
            if not self._found.device:
                if self.given and isinstance(failure, UsageError):
                    raise
                self._found.error = str(failure)
                return
            sample = self._hearing and self._hearing.sample
            shapes = (f"{name} {spell(x)}" for name, x in (sample.shapes if sample else {}).items())
            self._found.error = (
                f"The engine does not run at {', '.join(shapes) or 'all'}, although onnxruntime "
                "does. If you need no such shapes, leave them out with --min-shapes or "
                f"--max-shapes.\n  {failure}"
            )

    def _report(self, lowered: Lowered) -> AccuracyReport:
        found, runs = self._found, [run for run, _ in self._found.runs]
        report = AccuracyReport(
            self._name,
            tuple(run for run in runs if not run.variant),
            found.device,
            None if found.device else self._skipped or "the check stopped before it",
            found.error,
            found.diagnosis,
            further=tuple(run for run in runs if run.variant),
            inconclusive=found.inconclusive,
        )
        if report.failed:
            sample = self._hearing.sample if self._hearing else None
            inputs = self.lowered.signature.in_own_types(sample.feeds) if sample else None
            return replace(report, failing_inputs=inputs, inconclusive=None)
        rows = caveats.rows_needed(lowered, self.samples.samples)
        warnings = caveats.about_pass(lowered, self.samples, found.runs, rows)
        return replace(report, warnings=(*found.warnings, *warnings), rows_needed=rows)
