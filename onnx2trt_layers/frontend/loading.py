"""Accepts a model in any of the forms that the API takes."""

import os
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError

from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.frontend.decoding import decode_model
from onnx2trt_layers.frontend.graph import Model


class SurgeonGraph(Protocol):
    """An `onnx_graphsurgeon.Graph`, which ships no type information."""

    def toposort(self) -> Any: ...


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | SurgeonGraph


def load_model(source: ModelSource) -> Model:
    path = None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        proto = _parse(_read(path), f"'{path}'")
    elif isinstance(source, bytes | bytearray | memoryview):
        proto = _parse(bytes(source), "The model")
    elif isinstance(source, onnx.ModelProto):
        proto = source
    elif isinstance(source, gs.Graph):
        proto = gs.export_onnx(source, do_type_check=False)
    else:
        raise UsageError(
            "A model is a path, bytes, an onnx.ModelProto or a graphsurgeon Graph, "
            f"not {type(source).__name__}."
        )
    model = decode_model(proto, path)
    newest = onnx.defs.onnx_opset_version()
    if model.opsets.get("", 0) > newest:
        raise ConversionError(
            f"The model uses opset {model.opsets['']}, and the installed onnx knows up to "
            f"{newest}. Upgrade onnx, or export with an older opset."
        )
    return model


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read '{path}': {error.strerror}.") from None


def _parse(content: bytes, subject: str) -> onnx.ModelProto:
    if not content:
        raise ConversionError(f"{subject} is empty. Export or download it again.")
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        raise ConversionError(
            f"{subject} is not an ONNX model, or is truncated. Export or download it again."
        )
    return proto
