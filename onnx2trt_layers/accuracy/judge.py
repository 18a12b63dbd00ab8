"""Judges one network, and engines like it, on any sample."""

from dataclasses import replace
from functools import partial

from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.near_ties import near_tie_check
from onnx2trt_layers.accuracy.quantized import Quantization
from onnx2trt_layers.accuracy.repeated_runs import engine_runs, judge_runs
from onnx2trt_layers.accuracy.sample_set import Sample
from onnx2trt_layers.accuracy.trial import Trial
from onnx2trt_layers.accuracy_report import Comparison
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import DType, dtypes
from onnx2trt_layers.quantization.levels import roundings_of
from onnx2trt_layers.runtime.bundle_runner import BundleRunner
from onnx2trt_layers.runtime.runner import Runner


class Judge:
    def __init__(self, lowered: Lowered, tolerance: Tolerance) -> None:
        self.lowered, self._tolerance = lowered, tolerance
        self._quantization = Quantization(lowered)
        self.near_ties = near_tie_check(lowered, tolerance)
        self._trials: dict[Sample, Trial] = {}
        #: By stage, the first run that passed.
        self._usual: dict[str, Comparison] = {}

    def replay(self, sample: Sample) -> Comparison:
        if self.near_ties and not sample.ignored and not roundings_of(self.lowered.net).levels:
            return self._noted(sample, self.near_ties.judge("replay", sample.feeds))
        trial = self._trial(sample)  # A quantized network is judged layer by layer.
        return self._noted(
            sample, trial.judge("replay", trial.replayed(), self._usual.get("replay"))
        )

    def engine(self, runner: Runner | BundleRunner, sample: Sample) -> Comparison:
        def plainly() -> Comparison:
            judge = partial(self._trial(sample).judge, "engine", usual=self._usual.get("engine"))
            return judge_runs(judge, engine_runs(runner, sample.feeds))

        if not self.near_ties or sample.ignored:
            return self._noted(sample, plainly())
        runs = self.near_ties.engine_runs(runner, sample.feeds)
        comparison = judge_runs(partial(self.near_ties.judge, "engine", sample.feeds), runs)
        # The copy that shows the choices of one plan may round otherwise than the plan does.
        if not (comparison.passed or isinstance(runner, BundleRunner)):
            comparison = plain if (plain := plainly()).passed else comparison
        return self._noted(sample, comparison)

    def _trial(self, sample: Sample) -> Trial:
        if sample not in self._trials:
            self._trials[sample] = Trial(
                self.lowered,
                sample.feeds,
                sample.expected,
                self._tolerance,
                self._quantization,
                sample.ignored,
            )
        return self._trials[sample]

    def _noted(self, sample: Sample, comparison: Comparison) -> Comparison:
        if comparison.passed:
            self._usual.setdefault(comparison.stage, comparison)
        return replace(comparison, variant=sample.variant)


def narrow_type(lowered: Lowered) -> DType | None:
    """The coarsest 16-bit float that the network computes in, if any."""
    types = {dtype for dtype, _ in lowered.net.facts.tensors.values()}
    types.add(lowered.net.settings.narrow_type or dtypes.FLOAT32)
    return next((dtype for dtype in dtypes.HALVES[::-1] if dtype in types), None)
