"""Computes a chain of pointwise layers block by block, so that its tensors stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2trt_layers.network import Array

POINTWISE = ("ELEMENTWISE", "UNARY", "ACTIVATION", "SELECT", "CAST")
#: In elements: a tensor that is worth it, and one block.
LARGE, _BLOCK = 2**20, 2**17

Index = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Chain:
    """A result that has not been computed yet."""

    compute: Callable[..., Array]
    operands: Sequence[Array | Chain]
    shape: tuple[int, ...]

    def array(self) -> Array:
        first, *others = _blocks(self.shape)
        block = self._block(first, {})
        result = np.empty(self.shape, block.dtype)
        result[first] = block
        for index in others:
            result[index] = self._block(index, {})
        return result

    @property
    def length(self) -> int:
        return 1 + sum(each.length for each in self.operands if isinstance(each, Chain))

    def _block(self, index: Index, known: dict[Chain, Array]) -> Array:
        def part(x: Array | Chain) -> Array:
            if isinstance(x, Chain):
                return known[x] if x in known else known.setdefault(x, x._block(index, known))
            return x[tuple(at if n > 1 else slice(None) for at, n in zip(index, x.shape))]  # noqa: B905

        return self.compute(*map(part, self.operands))


def _blocks(shape: tuple[int, ...]) -> Iterator[Index]:
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _BLOCK)
    step = _BLOCK // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield *(slice(n, n + 1) for n in outer), slice(start, start + step)
