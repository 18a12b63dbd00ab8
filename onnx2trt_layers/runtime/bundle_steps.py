"""The steps of a staged model, and the one loop that runs them, for replays and engines alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import Array, dtypes

#: The type of the inputs whose length tells a stage a size. Their elements are never read.
RULER_TYPE = dtypes.BOOL


class OutOfBounds(UsageError):
    """A size that was computed from data is outside the range that its stage was built for."""

    def __init__(self, bound: Bound, size: int) -> None:
        flag = "--max-shapes" if size > bound.max else "--min-shapes"
        super().__init__(
            f"These inputs make the size '{bound.name}' {size}, but the engine takes {bound.min} "
            f"to {bound.max}. Convert again with {flag} '{bound.name}:{size}' or a wider range."
        )
        self.bound, self.size = bound, size


@dataclass(frozen=True)
class Bound:
    """One size. Later stages take it as the length of the input `ruler`, less `offset`."""

    name: str
    ruler: str
    offset: int
    min: int
    opt: int
    max: int

    def ruler_for(self, size: int) -> Array:
        if not self.min <= size <= self.max:
            raise OutOfBounds(self, size)
        return np.zeros(size + self.offset, RULER_TYPE)


@dataclass(frozen=True)
class Compute:
    #: "engine" or "onnxruntime".
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: In a bundle with a switch, the value of that input for which the step runs.
    when: bool | None = None


@dataclass(frozen=True)
class Measure:
    """Reads a small integer tensor back, with a bound for each of its elements."""

    tensor: str
    bounds: tuple[Bound, ...]


Step: TypeAlias = Compute | Measure
Stage: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]


def ruler_offsets(steps: Sequence[Step]) -> dict[str, int]:
    measures = (step for step in steps if isinstance(step, Measure))
    return {bound.ruler: bound.offset for step in measures for bound in step.bounds}


def empty_axes(inputs: Mapping[str, Any], offsets: Mapping[str, int]) -> frozenset[tuple[str, int]]:
    """The axes of a stage's inputs that stand for a size of 0.

    Runs in which they differ must not share a context: where TensorRT-RTX 1.6 sizes memory by
    shape, a part of the network that once needed none keeps a null address.
    """
    return frozenset(
        (name, axis)
        for name, array in inputs.items()
        for axis, length in enumerate(array.shape)
        if length == offsets.get(name, 0)
    )


def execute(
    steps: Sequence[Step],
    stages: Mapping[int, Stage],
    feeds: Mapping[str, Any],
    to_host: Callable[[Any], Array] = np.asarray,
    branch: bool | None = None,
) -> dict[str, Any]:
    """Every tensor that is fed or passed on. `stages` has what runs each `Compute`, by position."""
    tensors = dict(feeds)
    for position, step in enumerate(steps):
        if isinstance(step, Measure):
            sizes = to_host(tensors[step.tensor]).ravel().tolist()
            for bound, size in zip(step.bounds, sizes, strict=True):
                tensors[bound.ruler] = bound.ruler_for(size)
        elif step.when not in (None, branch):
            continue
        elif step.kind == "engine":
            tensors.update(stages[position]({name: tensors[name] for name in step.inputs}))
        else:
            tensors.update(stages[position]({name: to_host(tensors[name]) for name in step.inputs}))
    return tensors
