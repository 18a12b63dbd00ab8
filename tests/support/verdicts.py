"""Asks the accuracy check about given outputs, as it would be asked about an engine's."""

from onnx2trt_layers.accuracy.hearing import Hearing
from onnx2trt_layers.accuracy.inputs.sample_set import SampleSet
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.subjects import Replayed, Run
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance


class _Given(Replayed):
    stage = "engine"

    def __init__(self, lowered, outputs, has_copy):
        super().__init__(lowered)
        self._outputs, self._has_copy = outputs, has_copy

    def runs(self, feeds):
        show = super().runs(feeds)[0].show if self._has_copy else lambda names: None
        return [Run(each, show) for each in self._outputs]


def verdict_on(lowered, feeds, *outputs, has_copy=True):
    """Judges runs that gave these outputs. The simulation shows the tensors inside the model."""
    samples = SampleSet(lowered, Reference(lowered.model), [feeds])
    hearing = Hearing(_Given(lowered, outputs, has_copy), samples, Tolerance())
    return hearing.hear(samples.samples[0])[0]
