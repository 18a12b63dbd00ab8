"""Lets noisy replays take the other side of each near tie.

A comparison, a rounding or a ranking turns a rounding error into a whole step, but so seldom that
a few noisy runs may miss it. So the noise that has reached such a layer is magnified there. What
no noise reaches, such as an input that equals a threshold, stays exact.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import ml_dtypes
import numpy as np

from onnx2trt_layers.accuracy.compare import PEAK_MARGIN
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.quantization.levels import roundings_of
from onnx2trt_layers.replay.evaluator import Hook
from onnx2trt_layers.replay.kernel import Layer, kernels
from onnx2trt_layers.replay.structure import Step, Structure


class Decisions:
    """Those of one network, on one set of inputs."""

    def __init__(self, lowered: Lowered, feeds: Mapping[str, Array]) -> None:
        self._lowered, self._feeds = lowered, feeds
        structure, quantizing = lowered.replayer.structure, roundings_of(lowered.net).levels
        #: By the tensor that holds the outcome.
        self.steps = {
            step.outputs[-1]: step
            for step in structure.steps
            if _decides(step, structure)
            and lowered.net.lineages[step.inputs[0]].sources
            | lowered.net.lineages[step.inputs[-1]].sources
            and step.outputs[-1] not in structure.varying
            and step.outputs[-1] not in quantizing
        }

    def hooks(self, seed: int) -> dict[str, Hook]:
        return {
            name: partial(self._decide, step, seed, self._exact[name])
            for name, step in self.steps.items()
            if name in self._exact
        }

    @cached_property
    def _exact(self) -> dict[str, Sequence[Array]]:
        """What each reads in a run without noise."""
        operands: dict[str, Sequence[Array]] = {}

        def keep(name: str, inputs: Sequence[Array], result: Array) -> Array:
            operands[name] = inputs
            return result

        if self.steps:
            self._lowered.replay(self._feeds, hooks={n: partial(keep, n) for n in self.steps})
        return operands

    def _decide(
        self, step: Step, seed: int, exact: Sequence[Array], inputs: Sequence[Array], result: Array
    ) -> Array:
        gain = PEAK_MARGIN if seed % 4 < 2 else -PEAK_MARGIN
        operands = list(inputs)
        for index, (old, new) in enumerate(zip(exact, inputs, strict=True)):
            if dtypes.is_float(new.dtype) and old.shape == new.shape and (old != new).any():
                operands[index] = np.where(np.isfinite(new - old), old + gain * (new - old), new)
                if step.kind == "TOPK":  # Equal elements get equal noise, which keeps them tied.
                    dtype = self._lowered.replayer.structure.dtypes[step.inputs[0]]
                    shake = np.random.default_rng(seed).uniform(-2, 2, new.shape)
                    operands[index] *= 1 + np.float32(shake * float(ml_dtypes.finfo(dtype).eps))
        outcome = kernels()[step.kind].function(Layer(step.layer, {}), *operands)
        return np.asarray(outcome[-1] if isinstance(outcome, tuple) else outcome)


def _decides(step: Step, structure: Structure) -> bool:
    if not step.inputs or not dtypes.is_float(structure.dtypes.get(step.inputs[0], dtypes.BOOL)):
        return False
    if step.kind == "CAST":
        return dtypes.is_integer(structure.dtypes[step.outputs[0]])
    if step.kind == "ELEMENTWISE":
        return step.layer.op.name in ("LESS", "GREATER", "FLOOR_DIV")
    return step.kind == "TOPK" or step.function in (
        "FLOOR",
        "CEIL",
        "ROUND",
        "SIGN",
        "THRESHOLDED_RELU",
    )
