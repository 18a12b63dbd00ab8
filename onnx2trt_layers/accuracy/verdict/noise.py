"""Turns the moves of a tensor in noisy runs of the reference into each element's allowance."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from onnx2trt_layers.accuracy.distances import distance, magnitudes
from onnx2trt_layers.network import Array

#: An element may be off by so many times its usual move. The noise itself is on the large side.
MARGIN = 4
#: By luck a few runs may move an element this many times too little.
_LUCK = 8
#: Fewer elements say nothing of their group.
_FEW = 16


@dataclass(frozen=True)
class Moves:
    expected: Array
    #: The tensor in each noisy run, with the gain of that run's noise.
    runs: Sequence[tuple[Array, float]]
    #: Whether runs cost too much to wait for each element's own evidence.
    is_costly: bool = False
    margin: float = MARGIN

    @cached_property
    def _sums(self) -> tuple[Array, Array]:
        """Of each element's finite moves, their squares and their number."""
        squares, finite = np.zeros((), np.float64), np.zeros((), np.uint8)
        for run, gain in self.runs:
            move = distance(run, self.expected) / np.float32(gain)
            is_finite = move < np.inf
            move[~is_finite] = 0
            squares, finite = squares + np.square(move, dtype=np.float64), finite + is_finite
        return squares, finite

    @cached_property
    def unstable(self) -> Array:
        """Marks where noise decides between a number and NaN or infinity."""
        return np.asarray(self._sums[1] < len(self.runs))

    @cached_property
    def allowance(self) -> Array:
        """Each element's own moves set it. Its like vouch for it only as far as luck may reach."""
        if not self.runs or not self.expected.size:
            return np.zeros((), np.float32)
        squares, finite = self._sums
        own = np.sqrt(squares / np.maximum(finite, 1)).astype(np.float32)
        # The logarithms of a few moves average this much less than their true size.
        like = _of_its_like(own, magnitudes(self.expected)) / (1 - 0.47 / len(self.runs))
        if not self.is_costly or own.size < _FEW**3:
            like = np.minimum(like, _LUCK * own)
        # The worst of more elements lies further out: among 4 million, by half as much again.
        margin = self.margin * (1 + max(math.log2(own.size / _FEW**3), 0) / 20)
        return np.asarray(margin * np.maximum(own, like))

    def repeats(self, actual: Array, slack: Array) -> Array:
        """Marks where a noisy run made the very leap that `actual` makes."""
        error, found = distance(actual, self.expected), np.zeros((), bool)
        for run, _ in self.runs:
            found = found | (distance(actual, run) <= np.minimum(slack, error / 4) + error / 100)
        return np.asarray(found & (error < np.inf))


def _of_its_like(own: Array, sizes: Array) -> Array:
    """Predicts each element's move from its place on each axis, and from its size.

    These are means of logarithms, which a few wild elements hardly raise. Where no element of a
    group moves, none may.
    """
    moved = own > 0
    # A zero, as after a Relu, shows only the part of its move that crosses the kink.
    telling = moved & (sizes > 0) if (moved & (sizes > 0)).any() else moved
    logs = np.log(own, where=telling, out=np.zeros_like(own))
    fitted, may_move = np.zeros_like(own), np.ones(own.shape, bool)
    for total in _groupings(sizes):
        counts = total(telling)
        fitted += total((logs - fitted) * telling) / np.maximum(counts, 1) * (counts >= _FEW // 4)
        may_move &= (total(moved) > 0) | (total(np.ones((), bool)) < _FEW)
    return np.asarray(np.exp(fitted) * may_move * (np.count_nonzero(telling) >= _FEW // 4))


def _groupings(sizes: Array) -> Iterator[Callable[[Array], Array]]:
    """Gives functions that sum over each element's group: all, a slice, or a power of two."""

    def by_axes(axes: tuple[int, ...], x: Array) -> Array:
        return np.asarray(np.broadcast_to(x, sizes.shape).sum(axes, np.float32, keepdims=True))

    def by_size(x: Array) -> Array:
        totals = np.bincount(powers.ravel(), x.ravel() if x.ndim else None, 256)
        return np.asarray(totals.astype(np.float32)[powers])

    every = tuple(range(sizes.ndim))
    yield partial(by_axes, every)
    for axis, length in enumerate(sizes.shape):
        if 1 < length <= sizes.size // _FEW:
            yield partial(by_axes, every[:axis] + every[axis + 1 :])
    powers = (sizes.astype(np.float32).view(np.uint32) >> 23).astype(np.intp)
    yield by_size
