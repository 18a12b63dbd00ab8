"""A tensor beside the reference's, with all the evidence that the rules may use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import ml_dtypes
import numpy as np

from onnx2trt_layers.accuracy.distances import distance, magnitudes, typical
from onnx2trt_layers.accuracy.verdict.decisions import Decision
from onnx2trt_layers.accuracy.verdict.noise import Moves
from onnx2trt_layers.network import Array, DType, dtypes

#: For each element, or as one truth value for all.
Mask: TypeAlias = Array
NONE: Mask = np.zeros((), bool)
#: An error within so many times its allowance is a near miss, which is worth more evidence.
NEAR_MISS = 4


@dataclass(frozen=True)
class Decided:
    """A decision as it was made, and as the reference makes it."""

    decision: Decision
    actual: Array
    expected: Array
    #: The node's inputs in the reference, and how far rounding may move those that are computed.
    operands: Mapping[str, Array]
    allowances: Mapping[str, Array]
    #: For a quantizing node: the relative error of its arithmetic, and whether that has 16 bits.
    precision: float
    is_narrow: bool
    #: Computes the result for each of several sets of inputs.
    results_for: Callable[[list[Mapping[str, Array]]], list[Array]]


@dataclass(frozen=True)
class Compared:
    name: str
    actual: Array
    #: The reference's, when it goes on from the same decisions; and when it makes its own.
    expected: Array
    unheld: Array | None
    moves: Moves
    #: The type that its last node computes in.
    precision: DType
    #: The decision that it shows, if any.
    decided: Decided | None = None
    #: The elements that have no right value.
    undefined: Mask = field(default_factory=lambda: NONE)
    #: The error that the user allows, which replaces rounding.
    tolerated: Array | None = None
    #: As in `Sample`.
    slack: float = 0
    #: If decisions inside an engine could not be read: the same with the reference making its own,
    #: in its noisy runs too.
    free: Compared | None = None
    #: If the engine mostly has the very bits of the copy that showed them: by what part of a usual
    #: element a few other ties may move one.
    tie_reach: float | None = None
    #: If it is only every few columns of the tensor, their distance.
    stride: int = 1

    @cached_property
    def error(self) -> Array:
        return distance(self.actual, self.expected)

    @cached_property
    def steps_of_type(self) -> Array:
        """Two rounding steps of each element, which need no noisy run."""
        if not dtypes.is_float(self.precision):
            return np.zeros((), np.float32)
        info = ml_dtypes.finfo(self.precision)
        least = info.smallest_subnormal if self.precision == dtypes.FLOAT16 else 2.0**-126
        sizes = magnitudes(self.expected)
        slack = self.slack and self.slack * (sizes + typical(sizes))
        return np.asarray(2 * (float(info.eps) * sizes + float(least)) + slack)

    @cached_property
    def allowance(self) -> Array:
        if self.tolerated is not None:
            return self.tolerated
        is_decision = self.decided is not None and self.decided.decision.result == self.name
        if is_decision or not dtypes.is_float(self.precision):
            return self.steps_of_type
        return np.maximum(self.steps_of_type, self.moves.allowance)

    @cached_property
    def is_close(self) -> Mask:
        """Marks where it is within rounding of the reference that made the same decisions."""
        return np.asarray(self.error <= self.allowance)

    @cached_property
    def is_wild(self) -> Mask:
        """Marks where rounding may change an element wholly, and the error is of that order."""
        sizes = magnitudes(self.expected)
        is_loose = self.allowance > np.maximum(sizes, typical(sizes) or np.inf)
        return np.asarray(is_loose & (self.error < NEAR_MISS * self.allowance))

    def of_decision(self, mask: Mask) -> Mask:
        """Carries a mask from a decision's result to this tensor, where that shows it truly."""
        assert self.decided is not None
        shows_it = self.name == self.decided.decision.result or self.is_close
        return np.asarray(mask.reshape(self.error.shape) & shows_it)
