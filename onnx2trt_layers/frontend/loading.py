"""Accepts a model in any of the forms that the API takes."""

import os
import sys
from pathlib import Path
from typing import Any, Protocol, TypeAlias, cast

import onnx
from google.protobuf.message import DecodeError

from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.frontend.decoding import decode_model
from onnx2trt_layers.frontend.external import ExternalData
from onnx2trt_layers.frontend.formats import (
    HEAD_BYTES,
    export_advice,
    foreign_format,
    why_unreadable,
)
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import (
    copy_of,
    domain_name,
    nested_too_deeply,
    opset_versions,
    subgraphs,
)
from onnx2trt_layers.frontend.repairs import repaired
from onnx2trt_layers.frontend.validation import check_expansion
from onnx2trt_layers.limits import MAX_FILE_BYTES


class SurgeonGraph(Protocol):
    """An `onnx_graphsurgeon.Graph`, which ships no type information."""

    def toposort(self) -> Any: ...


class OnnxProgram(Protocol):
    """What `torch.onnx.export` returns."""

    @property
    def model_proto(self) -> onnx.ModelProto: ...


ModelSource: TypeAlias = (
    str | os.PathLike[str] | bytes | onnx.ModelProto | SurgeonGraph | OnnxProgram
)


def read_model(source: ModelSource, *, external_data: Path | None = None) -> Model:
    """`external_data` is a further folder that external data may come from."""
    if external_data is not None and not os.path.isdir(external_data):
        raise UsageError(f"There is no folder '{external_data}' for external data.")
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        proto = _proto(source) if path is None else _read(path)
        check_expansion(proto)
        proto = _in_a_known_opset(repaired(proto))
        data = ExternalData(path, None if external_data is None else Path(external_data))
        return decode_model(proto, path, data)
    except MemoryError:
        raise ConversionError("The model is too large for the memory that is free.") from None


def _proto(source: object) -> onnx.ModelProto:
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
        _check_head(content[:HEAD_BYTES], len(content), "The model")
        return _parse(content, "The model")
    if isinstance(source, onnx.ModelProto):
        return source
    gs = sys.modules.get("onnx_graphsurgeon")  # Whoever has such a graph has loaded it.
    if gs is not None and isinstance(source, gs.Graph):
        exported: onnx.ModelProto = gs.export_onnx(source, do_type_check=False)
        return exported
    if hasattr(type(source), "model_proto"):
        return cast(OnnxProgram, source).model_proto
    raise UsageError(
        "A model is a path, bytes, an onnx.ModelProto, PyTorch's ONNXProgram or a graphsurgeon "
        f"Graph, not {type(source).__name__}.{export_advice(source)}"
    )


def refuse_folder(path: Path) -> None:
    if os.path.isdir(path):
        inside = min(path.glob("*.onnx"), default=None)
        advice = f"Name a file, such as '{inside}'" if inside else "Name the .onnx file"
        raise UsageError(f"'{path}' is a folder. {advice}.")


def _read(path: Path) -> onnx.ModelProto:
    refuse_folder(path)
    try:
        with path.open("rb") as file:
            _check_head(file.peek(HEAD_BYTES)[:HEAD_BYTES], path.stat().st_size, f"'{path}'")
            content = path.read_bytes() if path.is_file() else file.read(MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read '{path}': {getattr(error, 'strerror', error)}.") from None
    return _parse(content, f"'{path}'")


def _check_head(head: bytes, size: int, subject: str) -> None:
    """Refuses what can be refused without reading gigabytes."""
    if not head:
        raise ConversionError(f"{subject} is empty. Export or download it again.")
    if found := foreign_format(head):
        raise ConversionError(f"{subject} {found}")
    if size > MAX_FILE_BYTES:
        raise ConversionError(
            f"{subject} is too large for an ONNX file, which holds at most 2 GiB. "
            "Export the model with its weights as external data, and name the .onnx file."
        )


def _parse(content: bytes, subject: str) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise nested_too_deeply() from None
        if "alloc" in str(error).lower():
            raise MemoryError from None
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        raise ConversionError(f"{subject} {why_unreadable(content)}")
    return proto


def _in_a_known_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    opset = opset_versions(proto.opset_import).get("")
    if opset is None and proto.ir_version in (1, 2):  # These came before opsets.
        proto, opset = copy_of(proto), 1
        proto.opset_import.add(domain="", version=opset)
    if opset is None:
        graphs = [proto.graph, *subgraphs(proto.graph.node)]
        if all(domain_name(node.domain) for graph in graphs for node in graph.node):
            return proto
        raise ConversionError(
            "The model imports no ONNX opset, which decides what its operators mean: it is "
            "truncated or incomplete. Download it again, or add the opset to its opset_import."
        )
    newest = onnx.defs.onnx_opset_version()
    if not 1 <= opset <= newest:
        raise ConversionError(
            f"The model uses opset {opset}, and the installed onnx knows 1 to {newest}. "
            "Upgrade onnx, or export with another opset."
        )
    return proto
