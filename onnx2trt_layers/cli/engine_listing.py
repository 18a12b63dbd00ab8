"""What `inspect` prints for an engine."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onnx2trt_layers.cli.rendering import table
from onnx2trt_layers.files import ENGINE_SUFFIXES
from onnx2trt_layers.runtime.description import Description
from onnx2trt_layers.runtime.plan_header import is_plan
from onnx2trt_layers.runtime.profiles import spell_range
from onnx2trt_layers.runtime.report import TensorReport

#: Where a ZIP archive has the name of its first member.
_FIRST_MEMBER = 30


def is_engine(path: Path) -> bool:
    """By its name, or else by how it starts. A pipe is not read, as that would use it up."""
    head = b""
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            head = file.read(64)
    is_bundle = head.startswith(b"PK") and head.startswith(b"manifest.json", _FIRST_MEMBER)
    return path.suffix.lower() in ENGINE_SUFFIXES or is_plan(head) or is_bundle


def engine_lines(engine: Description) -> Iterator[str]:
    yield f"Built by {engine.tensorrt}. Precision: {engine.precision or 'not recorded'}."
    sides = ("input", engine.inputs), ("output", engine.outputs)
    yield from table([[side, *_cells(tensor)] for side, tensors in sides for tensor in tensors])
    yield from table(
        [
            [f"profile {index}", name, kind + spell_range(ends)]
            for index, profile in enumerate(engine.profiles)
            for kind, ranges in (("", profile.shapes), ("values: ", profile.values))
            for name, ends in ranges.items()
        ]
    )


def _cells(tensor: TensorReport) -> list[str]:
    changes = [tensor.plan_dtype] * (tensor.plan_dtype != tensor.dtype)
    changes += [f"'{tensor.plan_name}'"] * (tensor.plan_name is not None)
    in_plan = f"in the plan: {' '.join(changes)}" if changes else ""
    return [tensor.name, tensor.dtype, f"[{', '.join(map(str, tensor.shape))}]", in_plan]
