"""Tells what a file is when it is not an ONNX model, and what to do about it."""

import re

import onnx
from google.protobuf.message import DecodeError

HEAD_BYTES = 4096

_AGAIN = "Export or download it again"
_UNPACK = "Unpack it first"
_FROM_PYTORCH = "Export the model with torch.onnx.export"
_FROM_TENSORFLOW = "Convert it with tf2onnx"
_FROM_WEIGHTS = "Load the model in its framework, and export it to ONNX"
_FROM_TEXT = "Read it with onnx.load(path, format='{}'), and write it with onnx.save"

#: How each kind of file starts, what it is called, and what to do with it.
_SIGNATURES = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the model with 'git lfs pull'"),
    (rb"[fpv]trt", "a TensorRT engine", "Give the model that it was built from"),
    (rb".{4}TFL3", "a TensorFlow Lite model", _FROM_TENSORFLOW),
    (rb"\x89HDF\r\n", "an HDF5 file, as Keras saves", _FROM_TENSORFLOW),
    (rb".{4}ORTM", "in onnxruntime's .ort format", "Give the model that it was made from"),
    (rb'.{4}\0{4}\{\s*"', "a safetensors file of weights", _FROM_WEIGHTS),
    (rb"GGUF", "a GGUF file", _FROM_WEIGHTS),
    (rb"PK\x03\x04.*(data\.pkl|\.format_version|version)", "a PyTorch checkpoint", _FROM_PYTORCH),
    (rb"\x80[\x02-\x05]", "a pickle or an old PyTorch checkpoint", _FROM_WEIGHTS),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b\x08", "compressed with gzip", _UNPACK),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "a compressed archive", _UNPACK),
    (rb".{257}ustar(\x0000|  \x00)", "a tar archive", _UNPACK),
    (rb"\x93NUMPY", "a NumPy array", "Give sample inputs with --inputs"),
    (rb"\0{64}", "filled with zeros", _AGAIN),
)
_TEXTS = (
    (rb"<(!doctype html|html|head|body)", "an HTML page", "Download the raw file, not its page"),
    (rb"<\?xml", "an XML file", "Download the model itself, or export it to ONNX"),
    (rb'\{.*"ir_?version"', "ONNX's JSON form", _FROM_TEXT.format("json")),
    (rb"<[^>]*(ir_version|opset_import)", "ONNX's text form", _FROM_TEXT.format("onnxtxt")),
    (rb"(#[^\n]*\s+)*ir_version:", "protobuf's text form", _FROM_TEXT.format("textproto")),
    (rb'\{\s*"', "a JSON file", "If a download gave it, read it for the server's message"),
    (rb"[\t\n\r -~]+\Z", "a text file", "If a download gave it, read it for the server's message"),
)


def foreign_format(head: bytes) -> str | None:
    """Completes "The file ..." if its first bytes are another format's signature."""
    return _first_match(_SIGNATURES, head, re.DOTALL)


def why_unreadable(content: bytes) -> str:
    """Completes "The file ..." for content in which protobuf finds no graph."""
    text = content[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    if found := _first_match(_TEXTS, text, re.DOTALL | re.IGNORECASE):
        return found
    if _is_tensor(content):
        return _not_a_model("a single ONNX tensor", "Give sample inputs with --inputs")
    if re.match(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", content):
        return f"starts as an ONNX model, but is truncated or corrupt. {_AGAIN}."
    return f"is not an ONNX model, or is corrupt. {_AGAIN}."


def export_advice(source: object) -> str:
    """For an object of PyTorch's, which is known by its classes' names so as not to import it."""
    kinds = {kind.__name__ for kind in type(source).__mro__ if kind.__module__.startswith("torch.")}
    if "ScriptModule" in kinds:
        return (
            ' Export it first: torch.onnx.export(module, example_inputs, "model.onnx", '
            'dynamo=False), and convert "model.onnx".'
        )
    if kinds & {"Module", "ExportedProgram"}:
        given = "module.eval(), example_inputs" if "Module" in kinds else "program"
        return f" Export it first: convert(torch.onnx.export({given}, dynamo=True))."
    return " torch.onnx.export returns the model only with dynamo=True." if source is None else ""


def _first_match(kinds: tuple[tuple[bytes, str, str], ...], head: bytes, flags: int) -> str | None:
    matches = (_not_a_model(*kind) for pattern, *kind in kinds if re.match(pattern, head, flags))
    return next(matches, None)


def _not_a_model(kind: str, advice: str) -> str:
    return f"is not a binary ONNX model: it is {kind}. {advice}."


def _is_tensor(content: bytes) -> bool:
    try:
        return bool(onnx.TensorProto.FromString(content).data_type)
    except DecodeError:
        return False
