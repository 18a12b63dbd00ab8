"""What the first bytes of a plan say. TensorRT itself opens a plan only on a GPU.

NVIDIA does not document the layout.
"""

import struct
from typing import NamedTuple

from onnx2trt_layers.errors import EngineError
from onnx2trt_layers.target.tensorrt import TITLES, Plan

#: The magic word, the plan's size, and the four numbers of the release.
_LAYOUT = struct.Struct("<4s12xQ4B")
_CHOICES = {b"vtrt": "rtx", b"ftrt": "tensorrt"}


class Builder(NamedTuple):
    #: As `load_tensorrt` takes it; "auto" for a plan of a kind that is not known.
    choice: str
    name: str


def is_plan(head: Plan) -> bool:
    return bytes(head[1:4]) == b"trt"


def builder_of(plan: Plan, subject: str = "The engine") -> Builder:
    """The TensorRT that built a plan. Refuses what is none, or only a part of one."""
    advice = "Copy it again, or convert the model again."
    if not len(plan):
        raise EngineError(f"{subject} is empty. {advice}")
    if not is_plan(plan):
        raise EngineError(
            f"{subject} is not a TensorRT plan. If it is a model, convert it first. If it was a "
            "plan, convert the model again."
        )
    if len(plan) < _LAYOUT.size:
        raise EngineError(f"{subject} is cut off after {len(plan)} bytes. {advice}")
    magic, size, *release = _LAYOUT.unpack_from(plan)
    if (choice := _CHOICES.get(magic)) is None:
        return Builder("auto", "an unknown TensorRT")
    if len(plan) < size:
        raise EngineError(f"{subject} is cut off after {len(plan):,} of {size:,} bytes. {advice}")
    return Builder(choice, f"{TITLES[choice]} {'.'.join(map(str, release))}")
