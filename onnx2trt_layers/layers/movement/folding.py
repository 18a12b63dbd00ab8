"""Element-wise operations on values that are known at build time."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2trt_layers.limits import MAX_GROWN_ELEMENTS
from onnx2trt_layers.network import Array, Shape, Size, Value, dims, dtypes

MAX_SYMBOLIC_ELEMENTS = 64
_MAX_MOVED_SIZES = 4096
_MAX_FACTORS = 32


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b


_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": _divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "POW": lambda a, b: np.power(a, b) if a.dtype.kind == "f" or np.all(b >= 0) else None,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "LESS": np.less,
    "GREATER": np.greater,
    "SELECT": np.where,
    "NOT": np.logical_not,
    "NEG": np.negative,
    "RECIP": np.reciprocal,
    "ROUND": np.rint,
    **{
        name.upper(): getattr(np, name)
        for name in ("abs", "sign", "sqrt", "exp", "log", "sin", "cos", "ceil", "floor")
    },
    "ISNAN": np.isnan,
    "ISINF": np.isinf,
}


def _truncating_divide(a: Size, b: Size) -> Size:
    magnitude = dims.floor_divide(dims.maximum(a, -a), dims.maximum(b, -b))
    same_sign = dims.equal(dims.less(a, 0), dims.less(b, 0))
    return dims.select(same_sign, magnitude, -magnitude)


_ON_SIZES: dict[str, Callable[..., Size]] = {
    "SUM": operator.add,
    "SUB": operator.sub,
    "PROD": operator.mul,
    "DIV": _truncating_divide,
    "FLOOR_DIV": dims.floor_divide,
    "MIN": dims.minimum,
    "MAX": dims.maximum,
    "AND": dims.minimum,
    "OR": dims.maximum,
    "XOR": lambda a, b: 1 - dims.equal(a, b),
    "EQUAL": dims.equal,
    "LESS": dims.less,
    "GREATER": lambda a, b: dims.less(b, a),
    "SELECT": dims.select,
    "NOT": lambda a: 1 - a,
    "NEG": operator.neg,
    "ABS": lambda a: dims.maximum(a, -a),
}


def fold(op: str, operands: list[Value], dtype: dtypes.DType, shape: Shape) -> Value | None:
    """The result of an operation, if it needs no layer."""
    known = [operand.known for operand in operands if operand.known is not None]
    if len(known) < len(operands):
        return None
    net, count = operands[0].net, dims.bounds(dims.product(shape))[1]
    if all(operand.array is not None for operand in operands):
        stored = max(array.size if 0 not in array.strides else 0 for array in known)
        if op not in _ON_ARRAYS or count > max(stored, MAX_GROWN_ELEMENTS):
            return None
        with np.errstate(all="ignore"):
            result = _ON_ARRAYS[op](*map(computable, known))
        return None if result is None else net.constant(result, dtype)
    if op not in _ON_SIZES or count > MAX_SYMBOLIC_ELEMENTS or not holds_sizes(dtype):
        return None
    if any(is_intricate(size) for array in known for size in array.flat):
        return None
    apply = np.frompyfunc(_ON_SIZES[op], len(known), 1)
    return net.constant(apply(*map(as_sizes, known)), dtype)


def is_intricate(size: object) -> bool:
    """Products of sums grow exponentially, so past a point the engine computes them."""
    return isinstance(size, dims.Dim) and sum(map(len, size.terms)) > _MAX_FACTORS


def may_fold(shape: Sequence[Size], *operands: Value) -> bool:
    """Whether a constant of this shape may be made from these ones, given the memory it takes."""
    known = [operand.known for operand in operands if operand.known is not None]
    if len(known) < len(operands):
        return False
    stored = sum(array.size for array in known if 0 not in array.strides)
    symbolic = any(operand.array is None for operand in operands)
    limit = _MAX_MOVED_SIZES if symbolic else max(MAX_GROWN_ELEMENTS, 2 * stored)
    return dims.bounds(dims.product(shape))[1] <= limit


def holds_sizes(dtype: dtypes.DType) -> bool:
    return dtype in (dtypes.INT64, dtypes.INT32, dtypes.BOOL)


def as_sizes(known: Array) -> Array:
    """An object array of Python `int`s and `Dim`s."""
    return known if known.dtype == object else known.astype(np.int64).astype(object)


def computable(array: Array) -> Array:
    """The array in a type that NumPy computes in."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int32 if dtypes.is_integer(array.dtype) else np.float32)
