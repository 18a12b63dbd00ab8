"""A model that has been read, with all that the later steps need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.network import Array
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.plan_tag import settings_of
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.target.target import Target

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy.reference.reference import Reference


@dataclass(frozen=True)
class Job:
    target: Target
    model: Model
    samples: Sequence[Mapping[str, Array]]
    options: Options

    @cached_property
    def reference(self) -> "Reference":
        """Remembers its runs, which measure FP16's ranges and then serve the check."""
        from onnx2trt_layers.accuracy.reference.reference import Reference  # It loads onnxruntime.

        return Reference(self.model)

    def for_engine(self, engine: Engine) -> "Job":
        """With the shape ranges and the settings of a finished engine, which needs a GPU."""
        runner = engine._runner
        options = replace(
            self.options,
            profiles=tuple(map(ShapeRequest.matching, runner.profiles)),
            settings=settings_of(runner.engine.name, self.options.settings),
        )
        in_place = options.settings.cache_length is not None
        model = replace(self.model, updates_cache_in_place=in_place)
        return replace(self, target=Target(engine._trt), model=model, options=options)
