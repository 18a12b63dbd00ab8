"""Arrays in the files of NumPy, ONNX and Polygraphy. Nothing here ever unpickles."""

import base64
import binascii
import io
import json
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.frontend.external import ExternalData
from onnx2trt_layers.frontend.tensors import read_tensor
from onnx2trt_layers.network import Array

#: Arrays by the names that the file gives them; "" where it gives none.
Arrays: TypeAlias = dict[str, Array]

_NPY, _ZIP = b"\x93NUMPY", b"PK"
_BROKEN_NPY = (EOFError, MemoryError, OverflowError, SyntaxError, ValueError, tokenize.TokenError)
_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, RuntimeError)


def read_arrays(path: Path) -> list[Arrays]:
    """Each set of arrays in a file, whose kind is told from its content."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read '{path}': {error.strerror}.") from None
    if content.startswith((_NPY, _ZIP)):
        return [_numpy_file(content, f"'{path}'")]
    if path.suffix.lower() == ".pb":
        return [_tensor_file(content, path)]
    if path.suffix.lower() == ".json" or content.lstrip().startswith((b"[", b"{")):
        return _polygraphy_file(content, path)
    raise UsageError(
        f"'{path}' is not an .npz file, an .npy file, an ONNX tensor (.pb) or Polygraphy's JSON. "
        "Write it with numpy.savez(path, name=array)."
    )


def npz_bytes(arrays: Mapping[str, Array]) -> memoryview:
    """As `numpy.savez`, which cannot take every name or read back every type."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            plain = array.dtype.type.__module__ == "numpy"
            stored = array if plain else array.view(f"V{array.itemsize}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, stored, allow_pickle=False)
    return buffer.getbuffer()


def _numpy_file(content: bytes, subject: str) -> Arrays:
    def read(file: IO[bytes]) -> Array:
        return np.lib.format.read_array(file, allow_pickle=False)

    try:
        if not content.startswith(_ZIP):
            return {"": read(io.BytesIO(content))}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = archive.namelist()
            return {name.removesuffix(".npy"): read(archive.open(name)) for name in names}
    except (*_BROKEN_NPY, *_BROKEN_ZIP) as error:
        fault = "holds pickled objects" if "pickle" in str(error) else "is corrupt or not NumPy's"
        raise UsageError(f"{subject} {fault}. Save arrays of numbers with numpy.savez.") from None


def _tensor_file(content: bytes, path: Path) -> Arrays:
    try:
        tensor = onnx.TensorProto.FromString(content)
        return {str(tensor.name): read_tensor(tensor, ExternalData(path))}
    except DecodeError:
        raise UsageError(f"'{path}' is not an ONNX tensor, or is truncated.") from None
    except ConversionError as error:
        raise UsageError(f"'{path}' is not a valid ONNX tensor. {error}") from None


def _polygraphy_file(content: bytes, path: Path) -> list[Arrays]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if result.setdefault(key, value) != value:
                raise UsageError(f"'{path}' gives '{key}' twice, with different values.")
        return result

    try:
        document = json.loads(content, object_pairs_hook=without_repeats)
    except (json.JSONDecodeError, RecursionError, UnicodeDecodeError) as error:
        raise UsageError(f"'{path}' is not valid JSON: {error}.") from None
    sets = document if isinstance(document, list) else [document]
    if not sets or not all(isinstance(s, dict) and "polygraphy_class" not in s for s in sets):
        raise UsageError(f"'{path}' holds no inputs. Write it with Polygraphy's --save-inputs.")
    return [
        {name: _polygraphy_array(item, f"'{name}' in '{path}'") for name, item in entries.items()}
        for entries in sets
    ]


def _polygraphy_array(item: Any, subject: str) -> Array:
    """Reads an .npy file in base64."""
    if isinstance(item, dict) and "tensor" in item:
        raise UsageError(f"{subject} is a pickled PyTorch tensor. Save it as a NumPy array.")
    try:
        return _numpy_file(base64.b64decode(item["array"].encode("ascii")), subject)[""]
    except (AttributeError, KeyError, TypeError, binascii.Error, UnicodeError):
        raise UsageError(
            f"{subject} is not an array as Polygraphy's --save-inputs writes it."
        ) from None
