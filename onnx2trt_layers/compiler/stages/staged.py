"""A model in stages, which stands wherever a `Lowered` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from onnx2trt_layers.compiler.lowered import Lowered, Simulate
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.choices import Pick
from onnx2trt_layers.runtime.bundle import Bundle
from onnx2trt_layers.runtime.bundle_steps import Bound, Measure, Stage, Step, execute
from onnx2trt_layers.runtime.signature import Feeds, typed_feeds

if TYPE_CHECKING:
    from onnx2trt_layers.replay.evaluator import Hook


@dataclass(frozen=True, kw_only=True)
class Staged(Lowered):
    """`net` is the whole model with its cuts left open. It has the facts, and never runs."""

    is_staged = True

    steps: tuple[Step, ...]
    #: By position in `steps`, the networks and the ONNX models.
    engines: Mapping[int, Lowered]
    fallbacks: Mapping[int, bytes]
    #: The bounds that a run may break.
    tight_bounds: Set[Bound]

    @property
    def picks(self) -> tuple[Pick, ...]:
        return tuple(dict.fromkeys(pick for each in self.engines.values() for pick in each.picks))

    @property
    def tunable(self) -> Mapping[tuple[str, str], tuple[str, ...]]:
        return {at: forms for each in self.engines.values() for at, forms in each.tunable.items()}

    @property
    def networks(self) -> Sequence[Lowered]:
        return list(self.engines.values())

    def replay(self, feeds: Feeds, hooks: Mapping[str, Hook] | None = None) -> dict[str, Array]:
        assert not hooks, "Each stage has tensors of its own."
        tensors = self.trace(feeds)
        return {port.name: tensors[port.name] for port in self.signature.outputs}

    def trace(
        self, feeds: Feeds, run: Simulate | None = None, steps: int | None = None
    ) -> dict[str, Array]:
        replays = {at: partial(run or Lowered.replay, each) for at, each in self.engines.items()}
        return execute(self.steps[:steps], {**self._sessions, **replays}, self._typed(feeds))

    def check_sizes(self, feeds: Feeds) -> None:
        measures = ((i, s) for i, s in enumerate(self.steps) if isinstance(s, Measure))
        last = max((i for i, s in measures if self.tight_bounds & {*s.bounds}), default=-1)
        self.trace(feeds, steps=last + 1)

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
