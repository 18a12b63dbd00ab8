"""Tells how often an output that looks like scores has the same best class as the reference."""

import numpy as np

from onnx2trt_layers.network import Array, dtypes

_SCORE_WORDS = ("logit", "score", "prob", "class", "softmax")
_OTHER_WORDS = ("embed", "hidden", "pool", "feat", "box", "state", "audio", "wav")


def top1_agreement(name: str, actual: Array, expected: Array) -> float | None:
    """None for other outputs."""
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
