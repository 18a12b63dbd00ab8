"""Element types, and the one place that decides which TensorRT type carries each of them."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnx2trt_layers.errors import Unsupported

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
HALVES = (FLOAT16, BFLOAT16)

_TENSORRT_NAMES: dict[DType, str] = {
    BOOL: "BOOL",
    INT8: "INT8",
    UINT8: "UINT8",
    INT32: "INT32",
    INT64: "INT64",
    FLOAT16: "HALF",
    BFLOAT16: "BF16",
    FLOAT32: "FLOAT",
    np.dtype(ml_dtypes.int4): "INT4",
    np.dtype(ml_dtypes.float8_e4m3fn): "FP8",
    np.dtype(ml_dtypes.float4_e2m1fn): "FP4",
}
_BY_TENSORRT_NAME = {name: dtype for dtype, name in _TENSORRT_NAMES.items()}


@cache
def is_integer(dtype: DType) -> bool:
    return dtype.name.startswith(("int", "uint"))


@cache
def is_float(dtype: DType) -> bool:
    return dtype.name.startswith(("float", "bfloat"))


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


@cache
def bits(dtype: DType) -> int:
    if dtype == BOOL:
        return 8
    return int((ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)).bits)


def is_unsigned(dtype: DType) -> bool:
    return dtype.name.startswith("uint")


@cache
def carrier(dtype: DType) -> DType:
    """The type that TensorRT computes `dtype` in.

    Narrow types keep their value in a wider one, uint64 keeps its bits, and float64 is rounded.
    """
    if dtype in (BOOL, *HALVES):
        return dtype
    if is_float(dtype):
        return FLOAT32
    if is_integer(dtype):
        return INT64 if dtype in (UINT32, INT64, UINT64) else INT32
    name = "string" if dtype.kind in "OSU" else dtype.name
    raise Unsupported(
        f"TensorRT has no {name} tensors", hint="Move that step out of the model, into your code"
    )


def boundary(dtype: DType) -> DType:
    """The type that an engine input or output has when the model declares `dtype`."""
    return dtype if dtype in (INT8, UINT8) else carrier(dtype)


def convert(array: Array, dtype: DType) -> Array:
    """`astype` for any two types, wrapping and overflowing without warnings."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biufO":  # ml_dtypes has no casts between its own types.
        array = array.astype(INT64 if is_integer(array.dtype) else FLOAT32)
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def to_tensorrt(trt: Any, dtype: DType) -> Any:
    return getattr(trt.DataType, _TENSORRT_NAMES[dtype])


def from_tensorrt(trt_dtype: Any) -> DType:
    return _BY_TENSORRT_NAME[trt_dtype.name]
