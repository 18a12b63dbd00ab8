"""Everything that a user may choose about one conversion, checked and frozen."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.input_files import Samples
from onnx2trt_layers.engine.profiles import ShapeRequest
from onnx2trt_layers.network.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Options:
    #: A further folder that the model's external data may come from.
    external_data: Path | None = None
    tensorrt: str = "auto"
    #: The wishes for each shape profile; there is at least one.
    profiles: tuple[ShapeRequest, ...] = (ShapeRequest.of(),)
    #: The choices that change which layers are made.
    settings: Settings = field(default_factory=Settings)
    inputs: Samples | None = None
    cache: Path | None = None
    verify: bool = True
    tolerance: Tolerance = field(default_factory=Tolerance)
