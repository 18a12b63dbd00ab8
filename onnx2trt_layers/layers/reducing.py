"""The reduce and softmax layers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2trt_layers.layers.casting import wrap_around
from onnx2trt_layers.layers.folding import as_sizes, computable
from onnx2trt_layers.network import Value, dims, dtypes
from onnx2trt_layers.network.values import normalize_axes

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
    if x.known is not None and x.size != 0 and op in _ON_ARRAYS:
        ufunc: Any = (_ON_SIZES if x.array is None else _ON_ARRAYS)[op]
        result = as_sizes(x.known) if x.array is None else computable(x.array)
        for axis in axes:
            result = ufunc.reduce(result, axis, keepdims=True)
        return net.constant(result if keep else result.squeeze(tuple(axes)), x.dtype)
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
    operation = getattr(net.trt.ReduceOperation, op)
    reduced = net.add("reduce", x, operation, axes_mask(axes), keep, dtype=x.dtype, shape=shape)
    return wrap_around(reduced) if op in ("SUM", "PROD") and dtypes.is_integer(x.dtype) else reduced


def softmax(x: Value, axis: int) -> Value:
    return x.net.add("softmax", x, dtype=x.dtype, shape=x.shape, axes=axes_mask([x.axis(axis)]))
