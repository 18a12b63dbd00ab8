"""The reduce and softmax layers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2trt_layers.layers.elementwise.carriers import wrap_around
from onnx2trt_layers.layers.elementwise.cast import cast, widened
from onnx2trt_layers.layers.elementwise.operations import unary
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.elementwise.uint64 import signed_order, unsigned_order
from onnx2trt_layers.layers.movement.folding import as_sizes, computable
from onnx2trt_layers.layers.movement.shuffle import squeeze, unsqueeze
from onnx2trt_layers.layers.movement.slice import expand
from onnx2trt_layers.network import DType, Value, dims, dtypes
from onnx2trt_layers.network.axes import normalize_axes

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MIN": np.minimum,
    "MAX": np.maximum,
}
_ON_SIZES: dict[str, Callable[..., Any]] = _ON_ARRAYS | {
    "MIN": np.frompyfunc(dims.minimum, 2, 1),
    "MAX": np.frompyfunc(dims.maximum, 2, 1),
}


def axes_mask(axes: Sequence[int]) -> int:
    return sum(1 << axis for axis in axes)


def reduce(op: str, x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
    """`op` names a `trt.ReduceOperation`; `keep` leaves the reduced axes with size 1."""
    net = x.net
    axes = normalize_axes(list(axes), x.rank)
    if not axes:
        return x
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
    if 0 in x.shape:
        return expand(net.constant(_of_nothing(op, x.dtype), x.dtype), shape)
    if x.dtype == dtypes.BOOL or (x.dtype in dtypes.HALVES and op not in ("MIN", "MAX")):
        wide = cast(x, dtypes.INT32) if x.dtype == dtypes.BOOL else widened(x)
        return cast(reduce(op, wide, axes, keep=keep), x.dtype)
    if op == "AVG" and (dtypes.is_integer(x.dtype) or x.array is not None):
        wide = cast(x, dtypes.INT64) if x.dtype.kind == "i" else x
        count = dims.product(x.shape[axis] for axis in axes)
        return cast(reduce("SUM", wide, axes, keep=keep) / count, x.dtype)
    if x.known is not None:
        ufunc: Any = (_ON_SIZES if x.array is None else _ON_ARRAYS)[op]
        result = as_sizes(x.known) if x.array is None else computable(x.array)
        for axis in axes:
            with np.errstate(all="ignore"):
                result = ufunc.reduce(result, axis, keepdims=True)
        return net.constant(result if keep else result.squeeze(tuple(axes)), x.dtype)
    if x.dtype == dtypes.UINT64 and op in ("MIN", "MAX"):
        return unsigned_order(reduce(op, signed_order(x), axes, keep=keep))
    operation = getattr(net.trt.ReduceOperation, op)
    reduced = net.add("reduce", x, operation, axes_mask(axes), keep, dtype=x.dtype, shape=shape)
    return wrap_around(reduced) if op in ("SUM", "PROD") else reduced


def _of_nothing(op: str, dtype: DType) -> float:
    if op in ("MIN", "MAX"):
        return extremes(dtype)[op == "MIN"]
    return np.nan if op == "AVG" and dtypes.is_float(dtype) else int(op == "PROD")


def extremes(dtype: DType) -> tuple[float, float]:
    """The values that nothing in `dtype` is below, and above."""
    if dtypes.is_integer(dtype):
        return dtypes.integer_range(dtype)
    return (False, True) if dtype == dtypes.BOOL else (-np.inf, np.inf)


def softmax(x: Value, axis: int) -> Value:
    mask = axes_mask([x.axis(axis)])
    if x.rank == 1:  # The layer needs two axes.
        return squeeze(softmax(unsqueeze(x, [0]), 1), [0])
    return x if 0 in x.shape else x.net.add("softmax", x, dtype=x.dtype, shape=x.shape, axes=mask)


def finite_peak(x: Value, axes: Sequence[int]) -> Value:
    """What to subtract so that exponentials do not overflow. An infinity would give NaN."""
    peak = reduce("MAX", x, axes, keep=True)
    return select(unary("ISINF", peak), 0, peak)
