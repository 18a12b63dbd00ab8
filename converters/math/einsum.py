"""Einsum: reading its equation."""

import re
from collections import Counter

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.math.einsum import einsum
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value

#: A letter, or the position from the right (-1, -2, ...) of an axis that an ellipsis stands for.
Label = str | int

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@converter("Einsum", since=12)
def einstein_sum(net: Network, *operands: Value, equation: str) -> Value:
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise Invalid(f"'{equation}' has {len(terms)} terms for {len(operands)} inputs")
    labels = [_operand_labels(term, x.rank) for term, x in zip(terms, operands, strict=True)]
    counts = Counter(label for own in labels for label in own)
    broadcast = sum(isinstance(label, int) for label in counts)
    if not arrow:
        once = (label for label, count in counts.items() if isinstance(label, str) and count == 1)
        right = "..." + "".join(sorted(once))
    result = _labels(right, broadcast)
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise Invalid(f"the result of '{equation}' must name axes of the inputs, each once")
    return einsum(operands, labels, result)


def _operand_labels(term: str, rank: int) -> list[Label]:
    labels = _labels(term, rank - len(term.replace(".", "")))
    if len(labels) != rank:
        raise Invalid(f"the term '{term}' does not fit an input of rank {rank}")
    return labels


def _labels(term: str, broadcast: int) -> list[Label]:
    if not (match := _TERM.fullmatch(term)):
        raise Invalid(f"the term '{term}' must be letters and at most one ellipsis")
    before, ellipsis, after = match.groups()
    return [*before, *range(-broadcast if ellipsis else 0, 0), *after]
