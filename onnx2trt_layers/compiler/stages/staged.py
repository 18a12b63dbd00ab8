"""A model in stages, which stands wherever a `Lowered` does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.choices import Pick
from onnx2trt_layers.runtime.bundle import Bundle
from onnx2trt_layers.runtime.bundle_steps import Measure, Stage, Step, execute
from onnx2trt_layers.runtime.signature import Feeds, typed_feeds

if TYPE_CHECKING:
    from onnx2trt_layers.replay import Noise
    from onnx2trt_layers.replay.evaluator import Hook


@dataclass(frozen=True, kw_only=True)
class Staged(Lowered):
    """`net` is the whole model with its cuts left open. It has the facts, and never runs."""

    steps: tuple[Step, ...]
    #: By position in `steps`, the networks and the ONNX models.
    engines: Mapping[int, Lowered]
    fallbacks: Mapping[int, bytes]
    #: The floats behind the model's choices, which the engines give out for the check's sake.
    decisive: tuple[str, ...]

    @property
    def picks(self) -> tuple[Pick, ...]:
        return tuple(dict.fromkeys(pick for each in self.engines.values() for pick in each.picks))

    @property
    def tunable(self) -> Mapping[tuple[str, str], tuple[str, ...]]:
        return {at: forms for each in self.engines.values() for at, forms in each.tunable.items()}

    def replay(
        self, feeds: Feeds, noise: Noise | None = None, hooks: Mapping[str, Hook] | None = None
    ) -> dict[str, Array]:
        tensors = self.trace(feeds, noise, hooks)
        return {port.name: tensors[port.name] for port in self.signature.outputs}

    def trace(
        self,
        feeds: Feeds,
        noise: Noise | None = None,
        hooks: Mapping[str, Hook] | None = None,
        output_hooks: Mapping[str, Hook] | None = None,
    ) -> dict[str, Array]:
        """Every tensor that is fed or passed on. `hooks` go by the tensor names of `net`."""
        stages = dict(self._sessions)
        for position, engine in self.engines.items():
            names = self._counterparts[position] if hooks else {}
            moved = {own: hooks[name] for own, name in names.items() if hooks and name in hooks}
            stages[position] = partial(
                engine.replay, noise=noise, hooks={**moved, **(output_hooks or {})}
            )
        return execute(self.steps, stages, self._typed(feeds))

    def check_sizes(self, feeds: Feeds) -> None:
        last = max((i for i, s in enumerate(self.steps) if isinstance(s, Measure)), default=-1)
        replays = {position: engine.replay for position, engine in self.engines.items()}
        execute(self.steps[: last + 1], {**self._sessions, **replays}, self._typed(feeds))

    def build(self) -> memoryview:
        plans = {position: engine.build() for position, engine in self.engines.items()}
        inputs, outputs = (
            {port.name: port.dtype for port in side}
            for side in (self.signature.inputs, self.signature.outputs)
        )
        return Bundle(inputs, outputs, self.profile, self.steps, {**plans, **self.fallbacks}).pack()

    def _typed(self, feeds: Feeds) -> dict[str, Array]:
        return typed_feeds(feeds, {port.name: port.dtype for port in self.signature.inputs})

    @cached_property
    def _sessions(self) -> dict[int, Stage]:
        if not self.fallbacks:
            return {}
        from onnx2trt_layers.runtime.onnxruntime_stage import Session

        return {position: Session(model) for position, model in self.fallbacks.items()}

    @cached_property
    def _counterparts(self) -> dict[int, dict[str, str]]:
        """For each engine's tensors, those of `net` that have the same place in the same node."""
        whole = _by_place(self)
        return {
            position: {name: whole[at] for at, name in _by_place(engine).items() if at in whole}
            for position, engine in self.engines.items()
        }


def _by_place(lowered: Lowered) -> dict[tuple[object, int], str]:
    structure, places = lowered.replayer.structure, {}
    seen: Counter[object] = Counter()
    for step in structure.steps:
        for name in step.outputs:
            kind: object = step.layer.metadata, step.kind, step.function, structure.dtypes[name]
            places[kind, seen[kind]] = name
            seen[kind] += 1
    return places
