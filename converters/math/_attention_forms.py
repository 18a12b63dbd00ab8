"""Keeps spelled-out 16-bit attention in the form that TensorRT fuses best.

PyTorch scales both queries and keys. Beside a mask, TensorRT gives the keys' factor kernels of its
own, so it is moved to the queries. PyTorch also zeroes the NaNs of a softmax, which splits the
fused kernel in five, so that is done after the product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.layers.elementwise.cast import widened
from onnx2trt_layers.network import Value, dtypes

NAN_GUARD = "NaN guard"

Multiply = Callable[[Value, Value], Value]


class _Probabilities:
    """The origin of a softmax over the last axis."""


@dataclass(frozen=True)
class _NansOf:
    source: Value


@dataclass(frozen=True)
class _Guarded:
    """The origin of a softmax with zeros for its NaNs."""

    source: Value


@dataclass(frozen=True)
class _Shrunk:
    """The origin of `source` [batch, heads, rows, columns] times a number below 1."""

    source: Value
    factor: float


def product(x: Value, number: Value) -> Value:
    """`x * number`, left open for `_with_one_factor` if it may scale attention."""
    is_heads = x.rank == 4 and x.array is None and x.dtype in dtypes.HALVES
    if is_heads and number.array is not None and number.size == 1 and number.rank <= 4:
        factor = float(number.array.item())
        if number.dtype == x.dtype and 1 / 8 <= factor < 1:  # With less, queries may underflow.
            _ = x.tensor  # Added now, or a long chain would be added by deep recursion.
            return x.net.defer(x.dtype, x.shape, lambda: x * number, _Shrunk(x, factor))
    return x * number


def probabilities(x: Value, axis: int) -> Value:
    """A softmax, marked for `nans_of` if it may be attention's."""
    result = layers.softmax(x, axis)
    if axis == x.rank - 1 > 1 and x.dtype in dtypes.HALVES and result is not x:
        result.origin = _Probabilities()
    return result


def nans_of(x: Value) -> Value:
    find = partial(layers.unary, "ISNAN", x)
    is_marked = isinstance(x.origin, _Probabilities)
    return x.net.defer(dtypes.BOOL, x.shape, find, _NansOf(x)) if is_marked else find()


def selection(condition: Value, if_true: Value, if_false: Value) -> Value:
    """A select, left open for `weighted_values` if it zeroes the NaNs of a softmax."""
    select, origin = partial(layers.select, condition, if_true, if_false), condition.origin
    is_zero = if_true.is_all(0) and if_true.size == 1 and if_true.rank <= if_false.rank
    is_guard = isinstance(origin, _NansOf) and origin.source is if_false
    if is_guard and is_zero and if_true.dtype == if_false.dtype:
        return if_false.net.defer(if_false.dtype, if_false.shape, select, _Guarded(if_false))
    return select()


def weighted_values(weights: Value, values: Value, multiply: Multiply) -> Value:
    """The matrix product of the two."""
    origin, after = weights.origin, "after the product"
    if isinstance(origin, _Guarded) and values.rank > 1:
        forms = {after: origin.source}
        if (unguarded := weights.net.choose_by_speed(NAN_GUARD, forms, after)) is not None:
            return _without_nan_rows(multiply(unguarded, values), values)
    return multiply(*_with_one_factor(weights, values))


def _without_nan_rows(result: Value, values: Value) -> Value:
    """One NaN in a softmax fills its row. A row of zeros would still meet the values' own."""
    totals = layers.reduce("SUM", widened(values), [-2], keep=True)
    is_spoilt = layers.unary("ISNAN", totals) | layers.unary("ISINF", totals)
    fill = layers.select(is_spoilt, values.net.constant(np.nan, result.dtype), 0)
    return layers.select(layers.unary("ISNAN", result), fill, result)


def _with_one_factor(a: Value, b: Value) -> tuple[Value, Value]:
    """Operands that have the same matrix product."""
    if isinstance(a.origin, _Shrunk) and isinstance(b.origin, _Shrunk):
        return a.origin.source * (a.origin.factor * b.origin.factor), b.origin.source
    return a, b


def hides_nothing(mask: Value, scores: Value) -> bool:
    """Whether `mask` is a constant attention mask of zeros, which would still be read."""
    if not (mask.rank == scores.rank == 4 and mask.dtype == scores.dtype in dtypes.HALVES):
        return False
    fits = all(size in (1, full) for size, full in zip(mask.shape, scores.shape, strict=True))
    return fits and mask.shape[-1] != 1 and mask.is_all(0)
