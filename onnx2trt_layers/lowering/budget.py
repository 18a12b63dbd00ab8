"""Stops a small model from taking all memory or hours, where no one node is at fault."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from onnx2trt_layers import limits
from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Graph
from onnx2trt_layers.network import Array, Value

_SMALL_BYTES = 2**16


class Budget:
    def __init__(self, visits: Counter[Graph] | None = None) -> None:
        self._visits = Counter() if visits is None else visits
        self._bytes_left = limits.MAX_FOLDED_BYTES
        self._buffers: set[int] = set()

    def for_dry_run(self) -> "Budget":
        """A dry run's time is spent for good, but its constants are freed."""
        return Budget(self._visits)

    def visit(self, subgraph: Graph, label: str) -> None:
        self._visits[subgraph] += 1
        if self._visits[subgraph] > limits.MAX_SUBGRAPH_VISITS:
            raise ConversionError(
                f"Control flow is nested too deeply: a body of node '{label}' would be converted "
                f"more than {limits.MAX_SUBGRAPH_VISITS} times. Flatten the loops or branches."
            )

    def add_weights(self, items: Iterable[object]) -> None:
        for array in _large_arrays(items):
            self._buffers.add(id(_buffer(array)))
            self._bytes_left += limits.MAX_FOLDED_PER_WEIGHT_BYTE * array.nbytes

    def add_folded(self, items: Iterable[object], label: str) -> None:
        for buffer in map(_buffer, _large_arrays(items)):
            if buffer.flags.owndata and id(buffer) not in self._buffers:
                self._buffers.add(id(buffer))
                self._bytes_left -= buffer.nbytes
        if self._bytes_left < 0:
            raise ConversionError(
                f"The constants computed up to node '{label}' are too large: they exceed the "
                f"limit of {limits.MAX_FOLDED_BYTES / 2**30:g} GiB. Store them as initializers."
            )


def _large_arrays(items: Iterable[object]) -> list[Array]:
    known = (item.known for item in items if isinstance(item, Value))
    return [array for array in known if array is not None and array.nbytes > _SMALL_BYTES]


def _buffer(array: Array) -> Array:
    return array.base if isinstance(array.base, np.ndarray) else array
