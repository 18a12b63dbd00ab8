"""Judges the outputs of one run against the right ones."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from onnx2trt_layers.accuracy.compare import (
    MAX_NOISY_RUNS,
    NOISY_RUNS,
    NoisyRuns,
    Tolerance,
    base_tolerance,
    blanked,
    compare,
    distance,
)
from onnx2trt_layers.accuracy.decisions import Decisions
from onnx2trt_layers.accuracy.quantized import Quantization
from onnx2trt_layers.accuracy.scores import top1_agreement
from onnx2trt_layers.accuracy_report import ONLY_TIES, Comparison, OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.replay.kernel import ReplayError
from onnx2trt_layers.replay.rounding import Noise
from onnx2trt_layers.runtime.bundle_steps import OutOfBounds

Arrays = Mapping[str, Array]
Errors = tuple[OutputError, ...]

#: In an output of fewer elements, two noisy runs may both leave all of them in place.
_FEW = 64
#: Rare events touch less than this part of an output.
_SPARSE = 0.05
#: At most this part of an output may lie at the edge of a function's domain, as a diagonal does.
_ON_EDGE = 0.25
#: How many times the overall and the largest error of a usual run another one may have.
_LIKE_USUAL = 1.5, 3
#: How far the replay may be from the reference, once the mapping has passed on other inputs.
_DRIFT = Tolerance(base=2e-3)


class Trial:
    """One set of inputs with its right outputs."""

    def __init__(
        self,
        lowered: Lowered,
        feeds: Arrays,
        expected: Arrays,
        tolerance: Tolerance,
        quantization: Quantization | None = None,
        ignored: Arrays | None = None,
    ) -> None:
        """`ignored` has masks of the elements that are not compared."""
        if (narrow := lowered.net.settings.narrow_type) and not tolerance.is_set:
            tolerance = replace(tolerance, base=max(tolerance.base, base_tolerance(narrow)))
        self._shown = partial(blanked, masks=ignored or {})
        self.feeds, self._expected, self._tolerance = feeds, self._shown(expected), tolerance
        self._quantization = quantization or Quantization(lowered)
        self.replayed = cache(lambda: lowered.replay(feeds))
        ties = self._quantization.flipped_ties
        self._decisions = cache(lambda: Decisions(lowered, feeds))

        @cache
        def noisy(seed: int, gpu: bool, undecided: bool) -> Arrays | None:
            hooks = ties | self._decisions().hooks(seed) if undecided else ties
            with suppress(ReplayError, OutOfBounds):  # A step may lead an index off its axis.
                return self._shown(lowered.replay(feeds, Noise(seed, gpu=gpu), hooks))
            return None

        self._noisy = noisy

    def _runs(self, gpu: bool, undecided: bool = False) -> Iterator[Arrays]:
        yield self._shown(self.replayed())
        yield from filter(None, (self._noisy(n, gpu, undecided) for n in range(MAX_NOISY_RUNS)))

    def judge(self, stage: str, outputs: Arrays, usual: Comparison | None = None) -> Comparison:
        """`outputs` are those of `replayed()` for the stage "replay", or those of the "engine".

        `usual` passed on other inputs. Errors like its own need no noisy replays.
        """
        outputs = self._shown(outputs)
        gpu, errors = stage == "engine", self._compare(outputs, lambda: [outputs])
        if not (self._tolerance.is_set or all(error.passed for error in errors)):
            errors = (
                _like_usual(errors, usual)
                or (None if gpu else self._judge_by_layer(errors))
                or (self._like_replay(errors, outputs) if gpu and usual else None)
                or tuple(
                    error if error.passed else self._second_look(error, outputs[error.name], gpu)
                    for error in self._compare(outputs, lambda: self._runs(gpu))
                )
            )
        errors = tuple(
            replace(error, top1=top1_agreement(error.name, outputs[error.name], expected))
            for error, expected in zip(errors, self._expected.values(), strict=True)
        )
        return Comparison(stage, {name: array.shape for name, array in self.feeds.items()}, errors)

    def _runs_of(self, name: str) -> Iterator[Array]:
        return (run[name] for run in self._runs(gpu=True))

    def _like_replay(self, errors: Errors, outputs: Arrays) -> Errors | None:
        """onnxruntime's own sums drift over millions of elements, which smaller runs never have."""
        replayed = self._shown(self.replayed())
        for name in (error.name for error in errors if not error.passed):
            ours = replayed[name]
            drift = compare(name, ours, self._expected[name], _DRIFT, partial(list, [ours]))
            runs = partial(self._runs_of, name)
            if not (
                drift.passed and compare(name, outputs[name], ours, self._tolerance, runs).passed
            ):
                return None
        detail = "it matches the replay, from which onnxruntime's long sums drift a little"
        return tuple(e if e.passed else replace(e, passed=True, detail=detail) for e in errors)

    def _second_look(self, error: OutputError, actual: Array, gpu: bool) -> OutputError:
        """Takes all the noisy runs, where rounding acts so seldom that a few may not show it."""
        name, expected = error.name, self._expected[error.name]
        if self._quantization.step(name) is not None:
            return error
        if math.isinf(error.max_abs):
            return self._at_edge_of_domain(error, actual, gpu)
        decides, is_small = bool(self._decisions().steps), expected.size < _FEW
        is_sparse = np.mean(distance(actual, expected) > error.max_abs / 10) < _SPARSE
        if not (decides or ((is_small or is_sparse) and error.relative_l2 < _SPARSE)):
            return error
        runs = (run[name] for run in self._runs(gpu, decides))
        if dtypes.is_float(expected.dtype):
            cap = math.inf if is_small or (decides and is_sparse) else self._tolerance.cap
            patient = replace(self._tolerance, runs=MAX_NOISY_RUNS, cap=cap)
            passed = compare(name, actual, expected, patient, lambda: runs).passed
        else:  # How far an index moves says nothing.
            exact, differing = next(runs), np.count_nonzero(actual != expected)
            moved = (np.count_nonzero(run != exact) for run in runs if run.shape == exact.shape)
            passed = any(differing <= count for count in moved)
        return replace(error, passed=True, detail="near ties explain it") if passed else error

    def _at_edge_of_domain(self, error: OutputError, actual: Array, gpu: bool) -> OutputError:
        """Rounding decides whether the root of a difference near zero, or its like, is NaN."""
        name, expected = error.name, self._expected[error.name]
        if actual.shape != expected.shape or not dtypes.is_float(expected.dtype):
            return error
        disputed = np.isnan(actual) != np.isnan(expected)
        if not 0 < disputed.mean() <= _ON_EDGE:
            return error
        runs = [run[name] for run in self._runs(gpu) if run[name].shape == expected.shape]
        nans = np.isnan(runs)
        if (disputed & ~(nans.any(0) & ~nans.all(0))).any():
            return error
        rest = np.where(disputed, expected, actual)
        return compare(name, rest, expected, self._tolerance, lambda: runs)

    def _compare(self, outputs: Arrays, runs: Callable[[], Iterable[Arrays]]) -> Errors:
        def noisy_runs(name: str) -> NoisyRuns:
            return lambda: (run[name] for run in runs())

        step = self._quantization.step
        return tuple(
            compare(name, outputs[name], expected, self._tolerance, noisy_runs(name), step(name))
            for name, expected in self._expected.items()
        )

    def _judge_by_layer(self, errors: Errors) -> Errors | None:
        """The errors of the free replay, judged layer by layer if it is quantized."""
        if (by_layer := self._quantization.layer_by_layer(self.feeds)) is None:
            return None
        noisy = cache(lambda: [by_layer.noisy(Noise(n, gpu=False)) for n in range(NOISY_RUNS)])
        if by_layer.fault is not None:
            noisy()
        faults = by_layer.faults
        if faults and next(iter(faults)) not in self._expected:
            return tuple(e if e.passed else replace(e, detail=by_layer.fault or "") for e in errors)
        outputs = self._shown(by_layer.outputs)
        verdicts = self._compare(outputs, lambda: [outputs, *map(self._shown, noisy())])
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


def _like_usual(errors: Errors, usual: Comparison | None) -> Errors | None:
    if usual is None:
        return None
    overall, peak = _LIKE_USUAL
    for error, known in zip(errors, usual.outputs, strict=True):
        is_like = (
            error.relative_l2 <= overall * known.relative_l2
            and error.max_abs <= peak * known.max_abs
        )
        if not (
            error.passed or (is_like and known.max_steps is None and known.detail != ONLY_TIES)
        ):
            return None
    detail = "it is about as far off as rounding put it in the first run"
    return tuple(e if e.passed else replace(e, passed=True, detail=detail) for e in errors)
