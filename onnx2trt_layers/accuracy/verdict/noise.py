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
_ALL = np.ones((), bool)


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
        squares, finite = np.zeros(self.expected.shape or 1), np.array(len(self.runs))
        for run, gain in self.runs:
            move = distance(run, self.expected)
            move /= gain
            if move.max(initial=0) == np.inf:
                finite, move = finite - np.isinf(move), magnitudes(move)
            squares += np.square(move, dtype=np.float64)
        return squares, finite

    @cached_property
    def unstable(self) -> Array:
        """Marks where noise decides between a number and NaN or infinity."""
        return np.asarray(bool(self.runs) and self._sums[1] < len(self.runs))

    @cached_property
    def allowance(self) -> Array:
        """Each element's own moves set it. Its like vouch for it only as far as luck may reach."""
        if not self.runs or not self.expected.size:
            return np.zeros((), np.float32)
        squares, finite = self._sums
        own = np.sqrt(squares / np.maximum(finite, 1)).astype(np.float32)
        # The logarithms of a few moves average this much less than their true size.
        sizes = magnitudes(self.expected)
        like = _of_its_like(own, sizes) / (1 - 0.47 / len(self.runs))
        if not self.is_costly or own.size < _FEW**3:
            # No run moves a result whose last bits happen to be zeros.
            like = np.minimum(like, _LUCK * np.maximum(own, sizes * np.float32(2**-24)))
        # The worst of more elements lies further out: among 4 million, by half as much again.
        margin = self.margin * (1 + max(math.log2(own.size / _FEW**3), 0) / 20)
        return np.asarray(margin * np.maximum(own, like))

    def repeats(self, actual: Array, slack: Array, where: Array) -> Array:
        """Marks where a noisy run made the very leap that `actual` makes. It looks only `where`."""
        found, at = np.zeros_like(where), where.nonzero()

        def picked(array: Array) -> Array:
            return np.asarray(np.broadcast_to(array, where.shape)[at])

        error = distance(got := picked(actual), picked(self.expected))
        reach = np.minimum(picked(slack), error / 4) + error / 100
        for run, _ in self.runs:
            found[at] |= (distance(got, picked(run)) <= reach) & (error < np.inf)
        return found


def _of_its_like(own: Array, sizes: Array) -> Array:
    """Predicts each element's move from its place on each axis, and from its size.

    These are means of logarithms, which a few wild elements hardly raise. Where no element of a
    group moves, none may.
    """
    moved = own > 0
    # A zero, as after a Relu, shows only the part of its move that crosses the kink.
    telling = beside if (beside := moved & (sizes > 0)).any() else moved
    unfitted = np.log(own, where=telling, out=np.zeros_like(own))
    fitted, may_move = np.zeros_like(own), np.array(np.count_nonzero(telling) >= _FEW // 4)
    for total, spread in _groupings(sizes):
        counts = total(telling)
        means = spread(total(unfitted) / np.maximum(counts, 1) * (counts >= _FEW // 4))
        fitted += means
        np.subtract(unfitted, means, out=unfitted, where=telling)
        if not counts.all() and not (moves := (total(moved) > 0) | (total(_ALL) < _FEW)).all():
            may_move = may_move & spread(moves)
    return np.asarray(np.exp(fitted, out=fitted) * may_move)


def _groupings(sizes: Array) -> Iterator[tuple[Callable[[Array], Array], Callable[[Array], Array]]]:
    """For all elements, for slices and for powers of two, gives two functions.

    One sums over each group, and the other gives each element its group's value.
    """

    def by_axes(axes: tuple[int, ...], x: Array) -> Array:
        return np.asarray(np.broadcast_to(x, sizes.shape).sum(axes, np.float32, keepdims=True))

    def by_size(x: Array) -> Array:
        return np.bincount(powers.ravel(), x.ravel() if x.ndim else None).astype("f4")

    every = tuple(range(sizes.ndim))
    yield partial(by_axes, every), np.asarray
    for axis, length in enumerate(sizes.shape):
        if 1 < length <= sizes.size // _FEW:
            yield partial(by_axes, every[:axis] + every[axis + 1 :]), np.asarray
    powers = (sizes.astype(np.float32, copy=False).view(np.uint32) >> 23).astype(np.intp)
    yield by_size, lambda values: values[powers]
