"""Runs the replay, and the engine where it can run, beside the reference."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from onnx2trt_layers.accuracy.compare import (
    MAX_NOISY_RUNS,
    NOISY_RUNS,
    NoisyRuns,
    Tolerance,
    compare,
)
from onnx2trt_layers.accuracy.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.near_ties import near_tie_check
from onnx2trt_layers.accuracy.quantized import Quantization
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.repeated_runs import distinct_runs, judge_runs
from onnx2trt_layers.accuracy.samples import make_sample
from onnx2trt_layers.accuracy_report import ONLY_TIES, AccuracyReport, Comparison, OutputError
from onnx2trt_layers.compiler.input_axes import Point
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network import Array
from onnx2trt_layers.quantization.levels import roundings_of
from onnx2trt_layers.replay import Noise, ReplayError
from onnx2trt_layers.runtime.bundle_runner import BundleRunner, open_runner
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import Plan

_log = logging.getLogger(__name__)

Arrays = Mapping[str, Array]
Errors = tuple[OutputError, ...]


class Trial:
    """One set of inputs with its right outputs."""

    def __init__(
        self,
        lowered: Lowered,
        feeds: Arrays,
        expected: Arrays,
        tolerance: Tolerance,
        quantization: Quantization | None = None,
    ) -> None:
        self.feeds, self._expected, self._tolerance = feeds, expected, tolerance
        self._quantization = quantization or Quantization(lowered)
        self.replayed = cache(lambda: lowered.replay(feeds))
        ties = self._quantization.flipped_ties
        self._noisy = cache(lambda seed, gpu: lowered.replay(feeds, Noise(seed, gpu=gpu), ties))

    def _runs(self, gpu: bool) -> Iterator[Arrays]:
        yield self.replayed()
        yield from (self._noisy(seed, gpu) for seed in range(MAX_NOISY_RUNS))

    def judge(self, stage: str, outputs: Arrays) -> Comparison:
        """`outputs` are those of `replayed()` for the stage "replay", or those of the "engine"."""
        errors = self._judge_by_layer(outputs) if stage == "replay" else None
        if errors is None:
            errors = self._compare(outputs, lambda: self._runs(stage == "engine"))
        return Comparison(stage, {name: array.shape for name, array in self.feeds.items()}, errors)

    def _compare(self, outputs: Arrays, runs: Callable[[], Iterable[Arrays]]) -> Errors:
        def noisy_runs(name: str) -> NoisyRuns:
            return lambda: (run[name] for run in runs())

        step = self._quantization.step
        return tuple(
            compare(name, outputs[name], expected, self._tolerance, noisy_runs(name), step(name))
            for name, expected in self._expected.items()
        )

    def _judge_by_layer(self, outputs: Arrays) -> Errors | None:
        """The errors of the free replay, judged layer by layer if it is quantized."""
        errors = self._compare(outputs, lambda: [outputs])
        if self._tolerance.is_set or all(error.passed for error in errors):
            return errors
        if (by_layer := self._quantization.layer_by_layer(self.feeds)) is None:
            return None
        noisy = cache(lambda: [by_layer.noisy(Noise(n, gpu=False)) for n in range(NOISY_RUNS)])
        if by_layer.fault is not None:
            noisy()
        faults = by_layer.faults
        if faults and next(iter(faults)) not in self._expected:
            return tuple(e if e.passed else replace(e, detail=by_layer.fault or "") for e in errors)
        verdicts = self._compare(by_layer.outputs, lambda: [by_layer.outputs, *noisy()])
        return tuple(
            replace(error, passed=False, detail=faults[error.name])
            if error.name in faults
            else error
            if error.passed
            else replace(error, passed=True, detail=ONLY_TIES)
            if verdict.passed
            else verdict
            for error, verdict in zip(errors, verdicts, strict=True)
        )


def check_accuracy(
    lowered: Lowered, plan: Plan | None, samples: Sequence[Arrays], tolerance: Tolerance
) -> AccuracyReport:
    """Checks on `samples`, or on seeded inputs at several shapes if there are none."""
    skipped = "no engine was given" if plan is None else unusable_gpu(lowered.net.trt)
    name, device, error = "onnxruntime", None, None
    comparisons: list[Comparison] = []
    warnings: tuple[str, ...] = ()
    latest: Arrays | None = None
    failing: dict[str, Arrays] = {}

    def record(trial: Trial, comparison: Comparison) -> None:
        comparisons.append(comparison)
        if not comparison.passed:
            failing.setdefault(comparison.stage, trial.feeds)

    try:
        reference = Reference(lowered.model)
        if reference.after_passes:
            warnings = (f"Your passes are not fully checked: {reference.after_passes}.",)
        near_ties = near_tie_check(lowered, tolerance)
        name = reference.name + (" (following our near ties)" if near_ties else "")
        runner = None if skipped or plan is None else open_runner(lowered.net.trt, plan)
        for trial in _trials(lowered, reference, samples, tolerance):
            _log.info("Replaying the network on the CPU")
            latest = trial.feeds
            if near_ties is None or roundings_of(lowered.net).levels:  # Judged layer by layer.
                record(trial, trial.judge("replay", trial.replayed()))
            else:
                record(trial, near_ties.judge("replay", trial.feeds))
            if runner is not None:
                _log.info("Running the engine")
                if near_ties is not None and isinstance(runner, BundleRunner):
                    run = partial(runner.trace, trial.feeds)
                    judge = partial(near_ties.judge, "engine", trial.feeds)
                else:
                    run, judge = partial(runner.run, trial.feeds), partial(trial.judge, "engine")
                record(trial, judge_runs(judge, distinct_runs(run)))
                device = cuda.device_name()
            latest = None
    except ReferenceFailure as failure:
        error = f"{failure}\n  To convert without a check, use --no-verify."
    except MemoryError:
        error = "It needs more memory than is free. Use smaller shapes or --inputs, or --no-verify."
    except ReplayError as failure:
        error = f"The replay stopped at {failure}"
    except (EngineError, UsageError) as failure:
        if samples and isinstance(failure, UsageError):
            raise
        error = str(failure)
    if device is None:
        skipped = skipped or "the check stopped before it"
    inputs = failing.get("replay", failing.get("engine", latest))
    return AccuracyReport(
        name, tuple(comparisons), device, skipped, error, failing_inputs=inputs, warnings=warnings
    )


def _trials(
    lowered: Lowered, reference: Reference, samples: Sequence[Arrays], tolerance: Tolerance
) -> Iterator[Trial]:
    quantization = Quantization(lowered)
    for feeds in samples:
        try:
            yield Trial(lowered, feeds, reference.run(feeds), tolerance, quantization)
        except ReferenceFailure as failure:
            raise UsageError(str(failure)) from None
    for seed, point in enumerate(lowered.unsampled if samples else lowered.probes):
        yield Trial(lowered, *make_sample(lowered, point, reference, seed), tolerance, quantization)
    if (original := _original_sizes(lowered, reference)) is not None:
        with suppress(ReferenceFailure):  # Those sizes may not go with the other axes'.
            sample = make_sample(lowered, original, reference, 0)
            yield Trial(lowered, *sample, tolerance, quantization)


def _original_sizes(lowered: Lowered, reference: Reference) -> Point | None:
    """Where the model before the user's passes runs, if they opened an axis and it is in range."""
    wanted = {lowered.axes.shapes[name][axis]: n for (name, axis), n in reference.opened.items()}
    sizes = {symbol: wanted[symbol.dim] for symbol in lowered.probes[0] if symbol.dim in wanted}
    low, _, high = lowered.ends
    inside = sizes and all(low[symbol] <= n <= high[symbol] for symbol, n in sizes.items())
    return lowered.probes[0] | sizes if inside else None
