"""Einstein sums as transposes, matrix products and reductions.

TensorRT's own Einsum layer takes at most two operands, only floats, and no diagonals.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations

from onnx2trt_layers import layers
from onnx2trt_layers.layers.movement.broadcasting import same_type
from onnx2trt_layers.network import Size, Value, dims

#: What a dynamic axis counts as when the order of the products is chosen.
_ASSUMED_SIZE = 64


@dataclass(frozen=True)
class _Term:
    value: Value
    labels: list[Hashable]

    def sizes(self, labels: Sequence[Hashable]) -> list[Size]:
        """1 for a label that this term lacks."""
        own = dict(zip(self.labels, self.value.shape, strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[Hashable]) -> Value:
        """The value with an axis for each of `labels`, which include its own."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return layers.reshape(layers.transpose(self.value, order), self.sizes(labels))

    def grouped(self, groups: Sequence[Sequence[Hashable]]) -> Value:
        """The value with one axis for each group of labels."""
        flat = self.arranged([label for group in groups for label in group])
        return layers.reshape(flat, [dims.product(self.sizes(group)) for group in groups])


def einsum(
    operands: Sequence[Value], labels: Sequence[Sequence[Hashable]], result: Sequence[Hashable]
) -> Value:
    """`labels` names each axis of each operand; those that are not in `result` are summed."""
    terms = [
        _without_unit_axes(_diagonals(_Term(value, list(own))))
        for value, own in zip(same_type(*operands), labels, strict=True)
    ]
    while len(terms) > 1:
        _, first, second = min(
            (_product_size(terms, i, j, result), i, j)
            for i, j in combinations(range(len(terms)), 2)
        )
        needed = _needed_after(terms, first, second, result)
        terms[first] = _multiply(terms[first], terms.pop(second), needed)
    return _sum_others(terms[0], set(result)).arranged(result)


def _diagonals(term: _Term) -> _Term:
    """Leaves one axis for each label: a diagonal is every (n + 1)th element of a flat square."""
    x, labels = term.value, term.labels
    for i, j in combinations(range(x.rank), 2):
        if labels[i] == labels[j]:
            n = x.shape[i]
            reason = f"a diagonal needs equal axes, not {n} and {x.shape[j]}"
            x.net.require(dims.equal(n, x.shape[j]), reason)
            others = [axis for axis in range(x.rank) if axis not in (i, j)]
            square = layers.transpose(x, [*others, i, j])
            flat = layers.reshape(square, [*square.shape[:-2], n * x.shape[j]])
            diagonal = layers.narrow(flat, -1, 0, n, n + 1)
            return _diagonals(_Term(diagonal, [labels[axis] for axis in (*others, i)]))
    return term


def _without_unit_axes(term: _Term) -> _Term:
    """An axis of size 1 broadcasts, which is the same as not having its label."""
    labels = [label for label in term.labels if term.sizes([label]) != [1]]
    return _Term(layers.reshape(term.value, term.sizes(labels)), labels)


def _needed_after(terms: list[_Term], i: int, j: int, result: Sequence[Hashable]) -> set[Hashable]:
    return set(result).union(*(term.labels for k, term in enumerate(terms) if k not in (i, j)))


def _product_size(terms: list[_Term], i: int, j: int, result: Sequence[Hashable]) -> int:
    needed = _needed_after(terms, i, j, result)
    sizes = {
        label: size if isinstance(size, int) else _ASSUMED_SIZE
        for term in (terms[i], terms[j])
        for label, size in zip(term.labels, term.value.shape, strict=True)
        if label in needed
    }
    return math.prod(sizes.values())


def _sum_others(term: _Term, needed: set[Hashable]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    kept = [label for label in term.labels if label in needed]
    return _Term(layers.reduce("SUM", term.value, axes), kept)


def _multiply(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    a, b = _sum_others(a, needed.union(b.labels)), _sum_others(b, needed.union(a.labels))
    summed = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not summed:
        labels = a.labels + columns
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    for ours, theirs in zip(a.sizes(summed), b.sizes(summed), strict=True):
        reason = f"axes of the sizes {ours} and {theirs} have the same label"
        a.value.net.require(dims.equal(ours, theirs), reason)
    shared = [label for label in a.labels if label in b.labels and label in needed]
    batches = [[label] for label in shared]
    product = layers.matmul(
        a.grouped([*batches, rows, summed]), b.grouped([*batches, summed, columns])
    )
    shape = [*product.shape[:-2], *a.sizes(rows), *b.sizes(columns)]
    return _Term(layers.reshape(product, shape), shared + rows + columns)
