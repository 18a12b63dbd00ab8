"""Reads stored tensors, from the model itself or from external data."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.external import Extent, ExternalData
from onnx2trt_layers.frontend.protos import all_tensors
from onnx2trt_layers.limits import MAX_SPARSE_BYTES
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.dtypes import Array, DType


def element_type(code: int, owner: str) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ConversionError(
            f"'{owner}' has the unknown element type {code}. Upgrade onnx, or export it again."
        ) from None


def extent_of(proto: TensorProto, data: ExternalData) -> Extent:
    return data.locate(proto, _stored_bytes(proto, element_type(proto.data_type, proto.name)))


def read_tensor(proto: TensorProto, data: ExternalData) -> Array:
    dtype = element_type(proto.data_type, proto.name)
    needed = _stored_bytes(proto, dtype)
    try:
        if proto.data_location == TensorProto.EXTERNAL:
            return _from_bytes(data.read(data.locate(proto, needed)), proto, dtype)
        if proto.HasField("raw_data") and (raw := np.frombuffer(proto.raw_data, np.uint8)).size:
            if raw.size != needed:
                raise _corrupt(proto, f"has {raw.size} bytes where {needed} are needed")
            return _from_bytes(raw, proto, dtype)
        return _from_numbers(proto, dtype)
    except (TypeError, ValueError):
        raise _corrupt(proto, "does not fit its data") from None


def _stored_bytes(proto: TensorProto, dtype: DType) -> int:
    if min(proto.dims, default=0) < 0:
        raise _corrupt(proto, "has a negative size")
    return -(-math.prod(proto.dims) * _bits(dtype) // 8)


def _bits(dtype: DType) -> int:
    return dtypes.bits(dtype) if dtype.itemsize == 1 else 8 * dtype.itemsize


def _from_bytes(raw: Array, proto: TensorProto, dtype: DType) -> Array:
    if _bits(dtype) < 8:
        packed = TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=raw.tobytes())
        return numpy_helper.to_array(packed)
    elements = raw != 0 if dtype == dtypes.BOOL else raw.view(dtype)
    return elements.reshape(tuple(proto.dims))


def _from_numbers(proto: TensorProto, dtype: DType) -> Array:
    if dtype.hasobject:  # Text need not be UTF-8, and only ever leads to a refusal.
        texts = [text.decode(errors="replace") for text in proto.string_data]
        return np.array(texts, object).reshape(tuple(proto.dims))
    if _bits(dtype) in (2, 4) and len(proto.int32_data) != _stored_bytes(proto, dtype):
        raise _corrupt(proto, "does not fit its data")
    if proto.HasField("raw_data"):  # Present but empty, it would hide the numbers.
        field = onnx.helper.tensor_dtype_to_field(proto.data_type)
        numbers = {field: getattr(proto, field)}
        proto = TensorProto(data_type=proto.data_type, dims=proto.dims, **numbers)
    array = numpy_helper.to_array(proto)
    return np.asarray(array.view(np.uint8) != 0) if dtype == dtypes.BOOL else array


def _corrupt(proto: TensorProto, fault: str) -> ConversionError:
    return ConversionError(
        f"The tensor '{proto.name}' of shape {list(proto.dims)} {fault}: "
        "the file is corrupt. Export or download it again."
    )


def read_sparse_tensor(proto: onnx.SparseTensorProto, data: ExternalData) -> Array:
    values, indices = read_tensor(proto.values, data), read_tensor(proto.indices, data)
    shape = tuple(proto.dims)
    subject = f"The sparse tensor '{proto.values.name}' of shape {list(shape)}"
    if math.prod(shape) * values.itemsize > MAX_SPARSE_BYTES:
        raise ConversionError(
            f"{subject} is too large: the limit is {MAX_SPARSE_BYTES} bytes. Store it dense."
        )
    try:
        dense = np.zeros(shape, values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        if flat.dtype.kind == "i" and flat.shape == values.shape and not np.any(flat < 0):
            dense.flat[flat] = values
            return dense
    except (IndexError, TypeError, ValueError):
        pass
    raise ConversionError(f"{subject} has indices that do not fit it. Export the model again.")


def embed_external_data(
    proto: onnx.ModelProto, data: ExternalData, up_to: int | None = None
) -> None:
    for tensor in external_tensors(proto):
        extent = extent_of(tensor, data)
        if up_to is None or extent.length <= up_to:
            tensor.raw_data = data.read(extent).tobytes()
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]


def external_tensors(proto: onnx.ModelProto) -> list[TensorProto]:
    return [tensor for tensor in all_tensors(proto) if tensor.data_location == TensorProto.EXTERNAL]


def external_files(proto: onnx.ModelProto, data: ExternalData) -> set[Path]:
    """The files that hold its weights, as far as they can be found."""
    files = set()
    for tensor in external_tensors(proto):
        with suppress(ConversionError):
            files.add(extent_of(tensor, data).file)
    return files
