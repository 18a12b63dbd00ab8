"""Checks a model with random operators, whose numbers no other runtime can repeat.

A copy of the model, in which they read a fixed table, is converted and checked in full. The real
engine is then run too, and compared wherever the noise does not reach an output.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from onnx2trt_layers.accuracy.check import Check
from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.fixed_noise import with_fixed_noise
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.trial import Trial
from onnx2trt_layers.accuracy_report import AccuracyReport, Comparison, OutputError
from onnx2trt_layers.compiler.lowered import Lowered, build_with_second_try
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network import Array, Network, dtypes
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.runtime.bundle_runner import open_runner
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.tensorrt import Plan

Arrays = Mapping[str, Array]


class FixedNoiseCheck(Check):
    def __init__(self, lowered: Lowered, given: Sequence[Arrays], tolerance: Tolerance) -> None:
        self._model = with_fixed_noise(lowered.model)
        self._copy = lru_cache(1)(self._lower_copy)
        self._real = lowered
        self._given = given
        super().__init__(self._copy(lowered.net), given, tolerance)

    def _lower_copy(self, net: Network) -> Lowered:
        return self._lower_with(net.settings)

    def _lower_with(self, settings: Settings) -> Lowered:
        request = ShapeRequest.matching(self._real.profile)
        return lower_in_stages(self._real.net.target, self._model, request, self._given, settings)

    def run(self, lowered: Lowered, plan: Plan | None) -> AccuracyReport:
        trt = lowered.net.trt
        repeatable, its_plan = self._copy(lowered.net), plan
        if runs := plan is not None and not unusable_gpu(trt):
            repeatable, its_plan = build_with_second_try(self._lower_with, repeatable)
        report = super().run(repeatable, its_plan)
        report = replace(report, reference=f"{report.reference}, both fed the same noise")
        if plan is None or not runs or not report.passed:
            return report
        try:
            runner, fixed, free = (
                open_runner(trt, plan),
                self._samples.reference,
                Reference(lowered.model),
            )
            comparisons = [
                judge_free_run(repeatable, feeds, runner.run(feeds), fixed, free, self._tolerance)
                for feeds in self._given or [self._samples.samples[0].feeds]
            ]
        except (EngineError, ReferenceFailure, UsageError) as failure:
            return replace(report, error=str(failure))
        return replace(report, comparisons=(*report.comparisons, *comparisons))

    def passes_on_gpu(self, lowered: Lowered, plan: Plan) -> bool:
        return self.run(lowered, plan).passed

    def largest_error(self, lowered: Lowered, limit: float) -> float:
        return super().largest_error(self._copy(lowered.net), limit)


def judge_free_run(
    repeatable: Lowered,
    feeds: Arrays,
    outputs: Arrays,
    fixed: Reference,
    free: Reference,
    tolerance: Tolerance,
) -> Comparison:
    """Judges `outputs`, which were made with noise of their own."""
    one, other = fixed.run(feeds), free.run(feeds)
    steady = {
        name: array
        for name, array in one.items()
        # Few or discrete values may agree by luck.
        if dtypes.is_float(array.dtype) and array.size > 64 and np.array_equal(array, other[name])
    }
    comparison = Trial(repeatable, feeds, steady, tolerance).judge("engine", outputs)
    rest = (_plausible(name, outputs[name], other[name]) for name in one if name not in steady)
    return replace(comparison, outputs=(*comparison.outputs, *rest))


def _plausible(name: str, actual: Array, expected: Array) -> OutputError:
    def traits(array: Array) -> str:
        finite = np.isfinite(dtypes.convert(array, dtypes.FLOAT64)).all()
        return f"{array.dtype.name} of rank {array.ndim}, {'all' if finite else 'not all'} finite"

    if traits(actual) == traits(expected):
        return OutputError(name, True, 0.0, 0.0, "random: only its type and rank were compared")
    return OutputError(
        name, False, np.inf, np.inf, f"it is {traits(actual)}, not {traits(expected)}"
    )
