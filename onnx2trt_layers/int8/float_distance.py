"""How far a quantized model's outputs are from the float model's."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from onnx2trt_layers.accuracy.distances import distance, top1_agreement
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.runtime.report import FloatDistance

Arrays = Mapping[str, Array]
#: Inputs, and the float model's outputs for them.
Case = tuple[Arrays, Arrays]


def is_within(run: Callable[[Arrays], Arrays], cases: Sequence[Case], limit: float) -> bool:
    """It stops at the first case that is over `limit`."""
    return all(each.max_abs <= limit for case in cases for each in distances(run, [case]))


def distances(run: Callable[[Arrays], Arrays], cases: Sequence[Case]) -> tuple[FloatDistance, ...]:
    """For each output, over all the cases."""
    pairs: dict[str, list[tuple[Array, Array]]] = {}
    for feeds, expected in cases:
        actual = run(feeds)
        for name in expected.keys() & actual.keys():
            pairs.setdefault(name, []).append((actual[name], expected[name]))
    return tuple(_of_output(name, pairs[name]) for name in cases[0][1] if name in pairs)


def _of_output(name: str, pairs: Sequence[tuple[Array, Array]]) -> FloatDistance:
    if any(actual.shape != expected.shape for actual, expected in pairs):
        return FloatDistance(name, math.inf, math.inf, None)
    errors = np.concatenate([distance(*pair).ravel() for pair in pairs])
    right = np.concatenate([dtypes.convert(each, dtypes.FLOAT64).ravel() for _, each in pairs])
    error, size = float(np.linalg.norm(errors)), float(np.linalg.norm(right[np.isfinite(right)]))
    scores = [(top1_agreement(name, *pair), pair[1].size) for pair in pairs if pair[1].size]
    shares = [(share, count) for share, count in scores if share is not None]
    top1 = sum(s * n for s, n in shares) / sum(n for _, n in shares) if shares else None
    relative = error / size if size else math.inf if error else 0.0
    return FloatDistance(name, float(errors.max(initial=0)), relative, top1)
