"""Measures how far an array is from the right one."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnx2trt_layers.network import Array, dtypes

EMPTY, CONSTANT = "is empty", "is constant"
_SCORE_WORDS = ("logit", "score", "prob", "class", "softmax")
_OTHER_WORDS = ("embed", "hidden", "pool", "feat", "box", "state", "audio", "wav")


def distance(a: Array, b: Array) -> Array:
    """Gives the absolute differences: 0 between two NaNs, infinite between a NaN and a number."""
    x, y = (np.atleast_1d(as_floats(array)) for array in (a, b))
    with np.errstate(all="ignore"):
        gaps: Array = x - y
    np.abs(gaps, out=gaps)
    if not dtypes.is_float(a.dtype):  # float64 cannot tell large integers apart.
        return np.where(a == b, 0.0, np.maximum(gaps, 1.0))
    if np.isnan(gaps.max(initial=0)):
        gaps[np.isnan(gaps)] = np.inf
        gaps[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
    return gaps


def as_floats(array: Array) -> Array:
    """Converts to float32 where that loses nothing, as it halves the time, and else to float64."""
    fits = dtypes.is_float(array.dtype) and array.dtype != dtypes.FLOAT64
    return dtypes.convert(array, dtypes.FLOAT32 if fits else dtypes.FLOAT64)


def magnitudes(array: Array) -> Array:
    """Gives the absolute values, with 0 for NaN and infinity."""
    sizes: Array = np.abs(np.atleast_1d(as_floats(array)))
    if not np.isfinite(sizes.max(initial=0)):
        sizes[~np.isfinite(sizes)] = 0
    return sizes


def norm(sizes: Array) -> float:
    peak = float(sizes.max(initial=0))
    return peak if peak in (0, math.inf) else peak * float(np.linalg.norm(sizes.ravel() / peak))


def typical(sizes: Array) -> float:
    """Gives the size of an ordinary element, which a mask's huge numbers do not inflate."""
    some = sizes.ravel()[:: sizes.size // 2**16 | 1]
    if not (some := some[some > 0]).size:
        return 0.0
    return min(norm(some) / math.sqrt(some.size), 10 * float(np.quantile(some, 0.25)))


def relative_l2(actual: Array, expected: Array) -> float:
    return norm(distance(actual, expected)) / (norm(magnitudes(expected)) or 1.0)


def corner(array: Array, shape: Iterable[int]) -> Array:
    """Gives the leading part of an array that has at most this shape."""
    index: Any = (*map(slice, shape), ...)
    return np.asarray(array[index])


def blank(array: Array) -> str | None:
    """Says why an array is one that any wrong engine might give too, if it is."""
    if not array.size:
        return EMPTY
    if np.isnan(as_floats(array)).all():
        return "is all NaN"
    return CONSTANT if array.size > 1 and (array == array.flat[0]).all() else None


def top1_agreement(name: str, actual: Array, expected: Array) -> float | None:
    """Tells how often an output that looks like scores has the right best class; else None."""
    if not dtypes.is_float(expected.dtype) or actual.shape != expected.shape or not expected.size:
        return None
    got, right = (dtypes.convert(array, dtypes.FLOAT32) for array in (actual, expected))
    if (axis := _class_axis(name.lower(), right)) is None:
        return None
    picked = np.take_along_axis(right, got.argmax(axis, keepdims=True), axis)
    return float(np.mean(~(picked < right.max(axis, keepdims=True))))  # Any of a tie will do.


def _class_axis(name: str, scores: Array) -> int | None:
    usual = 1 if scores.ndim > 3 else scores.ndim - 1  # Maps of scores have their classes first.
    for axis in dict.fromkeys([usual, scores.ndim - 1] if scores.ndim else []):
        if scores.shape[axis] > 1 and scores.min() >= 0 and np.allclose(scores.sum(axis), 1, 0.02):
            return axis
    is_named = any(word in name for word in _SCORE_WORDS)
    is_table = scores.ndim == 2 and not any(word in name for word in _OTHER_WORDS)
    return usual if scores.ndim and scores.shape[usual] > 1 and (is_named or is_table) else None
