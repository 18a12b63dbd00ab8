"""What each tensor of a network is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

_FILTERS = ("CONVOLUTION", "DECONVOLUTION", "POOLING")
#: The layers that TensorRT may fold into the kernel of a filter before them.
_EPILOGUES = ("ELEMENTWISE", "ACTIVATION", "SCALE", "PARAMETRIC_RELU", "SHUFFLE")


@dataclass(frozen=True)
class Filter:
    """A convolution, deconvolution or pooling layer. A set of them is a bit mask."""

    bit: int
    #: The filters that it depends on, and those of them that have another filter in between.
    upstream: int
    far_upstream: int


@dataclass(frozen=True)
class Lineage:
    #: The model inputs whose elements (not just shapes) the tensor depends on.
    sources: frozenset[str] = frozenset()
    #: The same, less the inputs that only chose what a gather picked.
    carried: frozenset[str] = frozenset()
    #: As those of a `Filter` that would read the tensor.
    upstream: int = 0
    far_upstream: int = 0
    #: The filter whose kernel may write the tensor.
    writer: Filter | None = None


class Lineages:
    """By the names of tensors."""

    def __init__(self) -> None:
        self._known: dict[str, Lineage] = {}
        self._filters = 0

    def __getitem__(self, name: str) -> Lineage:
        return self._known.get(name) or Lineage()

    def start(self, name: str, sources: frozenset[str]) -> None:
        """For an input, or a tensor that depends on more than its layer's inputs show."""
        self._known[name] = Lineage(sources, sources)

    def extend(self, name: str, kind: str, inputs: Sequence[str]) -> None:
        """For the output of a layer whose `trt.LayerType` is `kind`."""
        fed = [self._known[n] for n in inputs if n in self._known]
        if kind == "SHAPE" or not (fed or kind in _FILTERS):
            return
        data = [self[inputs[0]]] if kind == "GATHER" else fed
        upstream = reduce(or_, (each.upstream for each in fed), 0)
        far = reduce(or_, (each.far_upstream for each in fed), 0)
        writers = [each.writer for each in fed if each.writer and kind in _EPILOGUES]
        writer = max(writers, key=lambda candidate: candidate.bit, default=None)
        if kind in _FILTERS:
            writer = Filter(1 << self._filters, upstream, far)
            upstream, far = upstream | writer.bit, upstream
            self._filters += 1
        self._known[name] = Lineage(
            frozenset().union(*(each.sources for each in fed)),
            frozenset().union(*(each.carried for each in data)),
            upstream,
            far,
            writer,
        )
