"""A model that has been read, with all that the later steps need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.plan_tag import settings_of
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.target.target import Target


@dataclass(frozen=True)
class Job:
    target: Target
    model: Model
    samples: Sequence[Mapping[str, Array]]
    options: Options
    #: What an earlier conversion decided, which this one repeats: from picks, or for a refit.
    earlier: Attempt = field(default_factory=Attempt)

    @property
    def attempt(self) -> Attempt:
        """What is decided before the model is looked at."""
        return replace(self.earlier, settings=self.options.settings)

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
