"""Writes an engine into a model repository of Triton Inference Server."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.files import make_folder, write_atomically

if TYPE_CHECKING:  # The command asks for the paths before it loads anything heavy.
    from onnx2trt_layers.runtime.engine import Engine
    from onnx2trt_layers.runtime.report import Report, TensorReport

_log = logging.getLogger(__name__)
_TYPES = {
    "bool": "BOOL",
    "uint8": "UINT8",
    "int8": "INT8",
    "int32": "INT32",
    "int64": "INT64",
    "float16": "FP16",
    "bfloat16": "BF16",
    "float32": "FP32",
}


def triton_files(repository: Path, name: str) -> tuple[Path, Path]:
    """The plan and the configuration."""
    return repository / name / "1" / "model.plan", repository / name / "config.pbtxt"


def write_model(repository: Path, name: str, engine: Engine) -> Path:
    """Writes version 1 of the model `name`, and gives the path of its plan."""
    from onnx2trt_layers.runtime.bundle import is_bundle

    assert engine.report is not None
    config = "\n".join([*_config(name, engine.report), ""])
    if is_bundle(engine._plan):
        raise ConversionError(
            "Triton loads one plan, and this model is cut into stages or branches. Convert a "
            "detector with --pad-outputs N and a merged decoder with --set, or use -o instead."
        )
    plan, config_file = triton_files(repository, name)
    make_folder(plan.parent)
    engine.save(plan)
    write_atomically(config_file, config.encode())
    if "RTX" in engine.report.tensorrt:
        _log.warning(
            "Triton's TensorRT backend does not load plans of TensorRT-RTX. To serve this model, "
            "convert it with --tensorrt tensorrt, in the release that your Triton has."
        )
    return plan


def _config(name: str, report: Report) -> Iterator[str]:
    yield f"# The plan needs {report.tensorrt}."
    yield f"name: {_quoted(name)}"
    yield 'platform: "tensorrt_plan"'
    # Above 0 Triton may join requests, which is wrong for a model that mixes along its first axis.
    yield "max_batch_size: 0"
    for side, tensors in (("input", report.inputs), ("output", report.outputs)):
        for tensor in tensors:
            yield from (f"{side} {{", *(f"  {line}" for line in _tensor(tensor)), "}")
    # Triton would never pick a static profile over the range that is tuned for the same shapes.
    if report.profiles[1:] not in ((), tuple(first.at_opt() for first in report.profiles[:1])):
        numbers = ", ".join(f'"{index}"' for index in range(len(report.profiles)))
        yield f"instance_group {{\n  kind: KIND_GPU\n  profile: [{numbers}]\n}}"


def _tensor(tensor: TensorReport) -> Iterator[str]:
    if tensor.plan_dtype not in _TYPES:
        raise ConversionError(f"Triton has no type for '{tensor.name}', which is {tensor.dtype}.")
    if not tensor.shape or 0 in tensor.shape:
        raise ConversionError(
            f"Triton cannot serve '{tensor.name}', which is a scalar or always empty. "
            "Export the model with the shape [1] for it."
        )
    yield f"name: {_quoted(tensor.plan_name or tensor.name)}"
    yield f"data_type: TYPE_{_TYPES[tensor.plan_dtype]}"
    yield f"dims: {[size if isinstance(size, int) else -1 for size in tensor.shape]}"
    if tensor.values is not None:
        yield "is_shape_tensor: true"


def _quoted(text: str) -> str:
    """A string in protobuf's text format."""
    plain = set(range(32, 127)) - set(b'"\\')
    return (
        '"'
        + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode(errors="replace"))
        + '"'
    )
