"""Checks a staged model, whose choices two correct runs may make differently.

A score next to a threshold, or a duration next to a whole number, changes the size of an output.
So the floats behind each choice are compared with the reference's, and the reference then goes on
from ours: it must make the very same choices, and come to the same outputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import onnx

from onnx2trt_layers.accuracy.compare import MAX_NOISY_RUNS, Tolerance, compare
from onnx2trt_layers.accuracy.quantized import Quantization
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy_report import Comparison, OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import copy_of
from onnx2trt_layers.network import Array
from onnx2trt_layers.replay import Noise

_SEEDS = (None, *range(MAX_NOISY_RUNS))  # The first run has no noise.

Arrays = Mapping[str, Array]


class NearTieCheck:
    def __init__(self, staged: Staged, tolerance: Tolerance) -> None:
        self._staged, self._tolerance = staged, tolerance
        self._reference = Reference(_following(staged))
        self._ties = Quantization(staged).flipped_ties

    def judge(self, stage: str, feeds: Arrays, traced: Arrays | None = None) -> Comparison:
        """Judges the engines' `traced` run, or a replay. It lists only wrong decisive tensors."""
        staged = self._staged
        tensors = staged.trace(feeds) if traced is None else traced
        ours = {name: tensors[name] for name in staged.decisive}
        results = self._reference.run({**feeds, **ours})

        @cache
        def run(seed: int | None) -> Arrays:
            if seed is None:
                return tensors if traced is None else self._replay(feeds, ours, None)
            return self._replay(feeds, ours, Noise(seed, gpu=stage == "engine"))

        def error(name: str, tolerance: Tolerance) -> OutputError:
            expected = results[_own(name) if name in ours else name]
            return compare(
                name,
                tensors[name],
                expected,
                tolerance,
                lambda: (run(seed)[name] for seed in _SEEDS),
            )

        outputs = [port.name for port in staged.signature.outputs]
        decisive = (error(name, Tolerance()) for name in ours if name not in outputs)
        errors = [error(name, self._tolerance) for name in outputs]
        errors += (each for each in decisive if not each.passed)
        return Comparison(stage, {name: a.shape for name, a in feeds.items()}, tuple(errors))

    def _replay(self, feeds: Arrays, ours: Arrays, noise: Noise | None) -> dict[str, Array]:
        """A replay that goes on from `ours` too, and gives what it had found in their place."""
        found: dict[str, Array] = {}

        def swap(name: str, operands: Sequence[Array], array: Array) -> Array:
            found[name] = array
            return ours[name] if ours[name].shape == array.shape else array

        swaps = {name: partial(swap, name) for name in ours}
        return self._staged.trace(feeds, noise, self._ties if noise else None, swaps) | found


def near_tie_check(lowered: Lowered, tolerance: Tolerance) -> NearTieCheck | None:
    return (
        NearTieCheck(lowered, tolerance)
        if isinstance(lowered, Staged) and lowered.decisive
        else None
    )


def _own(name: str) -> str:
    return f"{name}/own"


def _following(staged: Staged) -> Model:
    """The model with each decisive tensor as an input, and what it would have been as an output."""

    def edited(model: Model) -> onnx.ModelProto:
        proto = copy_of(model.proto)
        graph, made = proto.graph, {name for node in proto.graph.node for name in node.output}
        decisive = [name for name in staged.decisive if name in made]
        for node in graph.node:
            node.output[:] = [_own(name) if name in decisive else name for name in node.output]
        for name in decisive:
            code = onnx.helper.np_dtype_to_tensor_dtype(staged.net.facts.tensors[name][0])
            graph.input.append(onnx.helper.make_tensor_value_info(name, code, None))
            graph.output.append(onnx.helper.make_tensor_value_info(_own(name), code, None))
        return proto

    model = staged.model
    original = model.original and replace(model.original, proto=edited(model.original))
    return replace(model, proto=edited(model), original=original)
