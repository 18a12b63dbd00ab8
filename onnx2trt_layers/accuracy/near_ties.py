"""Checks a detector or a staged model, whose choices two correct runs may make differently.

A score next to a threshold, or a duration next to a whole number, changes the size of an output.
So the floats behind each choice are compared with the reference's, and the reference then goes on
from ours: it must make the very same choices, and come to the same outputs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import onnx

from onnx2trt_layers.accuracy.compare import MAX_NOISY_RUNS, Tolerance, compare
from onnx2trt_layers.accuracy.decisive_outputs import DecisiveOutputs, decisive_in, leading_corner
from onnx2trt_layers.accuracy.quantized import Quantization
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.repeated_runs import distinct_runs, engine_runs
from onnx2trt_layers.accuracy_report import Comparison, OutputError
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import copy_of
from onnx2trt_layers.network import Array
from onnx2trt_layers.replay import Noise
from onnx2trt_layers.runtime.bundle_runner import BundleRunner
from onnx2trt_layers.runtime.runner import Runner

_SEEDS = (None, *range(MAX_NOISY_RUNS))  # The first run has no noise.

Arrays = Mapping[str, Array]


class NearTieCheck:
    def __init__(self, lowered: Lowered, decisive: Sequence[str], tolerance: Tolerance) -> None:
        self._lowered, self._decisive, self._tolerance = lowered, decisive, tolerance
        self._reference = Reference(_following(lowered, decisive))
        self._trace: Callable[..., dict[str, Array]]
        if isinstance(lowered, Staged):
            self._trace, self._ties = lowered.trace, Quantization(lowered).flipped_ties
        else:
            self._copy = DecisiveOutputs(lowered, list(decisive))
            self._trace, self._ties = self._copy.replay, Quantization(self._copy.copy).flipped_ties

    def engine_runs(self, runner: Runner | BundleRunner, feeds: Arrays) -> list[Arrays]:
        """With the decisive tensors, which for one plan come from a copy of it."""
        if isinstance(runner, BundleRunner):
            return distinct_runs(partial(runner.trace, feeds))

        def run(feeds: Arrays, **how: Any) -> dict[str, Array]:
            return self._copy.run(feeds, **how) | runner.run(feeds, **how)

        return engine_runs(runner, feeds, run)

    def judge(self, stage: str, feeds: Arrays, traced: Arrays | None = None) -> Comparison:
        """Judges the engines' `traced` run, or a replay. It lists only wrong decisive tensors."""
        lowered = self._lowered
        tensors = self._trace(feeds, None, {}, {}) if traced is None else traced
        if traced is None and not isinstance(lowered, Staged):
            tensors = {**tensors, **lowered.replay(feeds)}
        ours = {name: tensors[name] for name in self._decisive}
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

        outputs = [port.name for port in lowered.signature.outputs]
        decisive = (error(name, Tolerance()) for name in ours if name not in outputs)
        errors = [error(name, self._tolerance) for name in outputs]
        errors += (each for each in decisive if not each.passed)
        return Comparison(stage, {name: a.shape for name, a in feeds.items()}, tuple(errors))

    def _replay(self, feeds: Arrays, ours: Arrays, noise: Noise | None) -> dict[str, Array]:
        """A replay that goes on from `ours` too, and gives what it had found in their place."""
        found: dict[str, Array] = {}

        def swap(name: str, operands: Sequence[Array], array: Array) -> Array:
            corner, result = leading_corner(ours[name].shape), array.copy()
            is_buffer = not isinstance(self._lowered, Staged)
            found[name] = array[corner] if is_buffer else array
            if found[name].shape == ours[name].shape:
                result[corner] = ours[name]
            return result

        swaps = {name: partial(swap, name) for name in ours}
        return self._trace(feeds, noise, self._ties if noise else {}, swaps) | found


def near_tie_check(lowered: Lowered, tolerance: Tolerance) -> NearTieCheck | None:
    decisive = lowered.decisive if isinstance(lowered, Staged) else decisive_in(lowered)
    return NearTieCheck(lowered, decisive, tolerance) if decisive else None


def _own(name: str) -> str:
    return f"{name}/own"


def _following(lowered: Lowered, names: Sequence[str]) -> Model:
    """The model with each decisive tensor as an input, and what it would have been as an output."""

    def edited(model: Model) -> onnx.ModelProto:
        proto = copy_of(model.proto)
        graph, made = proto.graph, {name for node in proto.graph.node for name in node.output}
        decisive = [name for name in names if name in made]
        for node in graph.node:
            node.output[:] = [_own(name) if name in decisive else name for name in node.output]
        for name in decisive:
            code = onnx.helper.np_dtype_to_tensor_dtype(lowered.net.facts.tensors[name][0])
            graph.input.append(onnx.helper.make_tensor_value_info(name, code, None))
            graph.output.append(onnx.helper.make_tensor_value_info(_own(name), code, None))
        return proto

    model = lowered.model
    original = model.original and replace(model.original, proto=edited(model.original))
    return replace(model, proto=edited(model), original=original)
