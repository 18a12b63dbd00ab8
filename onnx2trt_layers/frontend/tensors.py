"""Reads stored tensors, from the model itself or from external data."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.network.dtypes import Array, DType


def element_type(code: int, owner: str) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ConversionError(
            f"'{owner}' has the unknown element type {code}. Upgrade onnx, or export it again."
        ) from None


def read_tensor(proto: TensorProto, folder: Path | None) -> Array:
    dtype = element_type(proto.data_type, proto.name)
    try:
        if proto.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(proto)
        data = _external_bytes(proto, folder)
        if data.size == math.prod(proto.dims) * dtype.itemsize:
            return data.view(dtype).reshape(tuple(proto.dims))
        packed = TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=data.tobytes())
        return numpy_helper.to_array(packed)
    except ValueError:
        raise ConversionError(
            f"The data of '{proto.name}' does not match its shape {list(proto.dims)}: "
            "the file is corrupt. Export or download it again."
        ) from None


def read_sparse_tensor(proto: onnx.SparseTensorProto, folder: Path | None) -> Array:
    values, indices = read_tensor(proto.values, folder), read_tensor(proto.indices, folder)
    dense = np.zeros(tuple(proto.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def _external_bytes(proto: TensorProto, folder: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    subject = f"The external data '{location}' of '{proto.name}'"
    if folder is None:
        raise ConversionError(f"{subject} cannot be found without the model's path. Pass the path.")
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise ConversionError(
            f"{subject} lies outside the model's folder. Move it beside the model."
        )
    file = folder / location
    if not file.is_file():
        raise ConversionError(f"{subject} is missing. Put it beside the model.")
    offset, available = int(entries.get("offset", 0)), file.stat().st_size
    length = int(entries.get("length", available - offset))
    if offset + length > available:
        raise ConversionError(f"{subject} is too short: it is truncated. Download it again.")
    if length == 0:
        return np.zeros(0, np.uint8)
    return np.asarray(np.memmap(file, np.uint8, "r", offset, (length,)))
