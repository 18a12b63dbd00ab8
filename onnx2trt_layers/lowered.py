"""A model as a TensorRT network with shape ranges: the step that every entry point shares."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_layers.engine.axes import InputAxes, Point, evaluate
from onnx2trt_layers.engine.building import build_plan
from onnx2trt_layers.engine.profiles import Profile, ShapeRequest
from onnx2trt_layers.engine.ranges import RangeSearch
from onnx2trt_layers.engine.signature import Feeds, Signature
from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.lowering.boundary import lower_model
from onnx2trt_layers.network import Array, Network, log
from onnx2trt_layers.network.builder import new_network
from onnx2trt_layers.network.settings import Settings

if TYPE_CHECKING:
    from onnx2trt_layers.replay import Noise, Replay
    from onnx2trt_layers.replay.evaluator import Hook

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lowered:
    model: Model
    net: Network
    signature: Signature
    axes: InputAxes
    profile: Profile
    #: The profile's min, opt and max.
    ends: Sequence[Point]
    #: The shapes at which to check accuracy.
    probes: list[Point]
    #: The inputs that are built in.
    constants: Mapping[str, Array]
    #: The profiles after the first, and the probes of those profiles that no sample lies in.
    further_profiles: Sequence[Profile] = ()
    unsampled: Sequence[Point] = ()

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return self.profile, *self.further_profiles

    @cached_property
    def replayer(self) -> Replay:
        from onnx2trt_layers.replay import Replay  # Only a check needs it.

        return Replay(self.net.trt, self.net.definition, self.net.weights.unreadable)

    def replay(
        self, feeds: Feeds, noise: Noise | None = None, hooks: Mapping[str, Hook] | None = None
    ) -> dict[str, Array]:
        tensors = self.replayer.run(self.signature.to_tensors(feeds), noise, hooks=hooks)
        return self.signature.from_tensors(tensors)

    def check_sizes(self, feeds: Feeds) -> None:
        """Raises if a size that depends on data leaves its bounds. One network has none."""

    def build(self) -> memoryview:
        _log.info("Building the engine")
        if not self.net.facts.has_conditionals:
            return build_plan(self.net, self.signature, *self.profiles)
        with suppress(ConversionError), log.muted_stderr():
            return build_plan(self.net, self.signature, *self.profiles)
        # TensorRT-RTX's builder fails on some layers only because a conditional is near them.
        self.net.note("TensorRT cannot build the conditionals: the engine computes both branches.")
        net = new_network(self.net.trt, replace(self.net.settings, conditionals=False))
        signature = lower_model(net, self.model, self.axes.shapes, self.constants)
        return build_plan(net, signature, *self.profiles)


def lower(
    trt: Any,
    model: Model,
    request: ShapeRequest | None = None,
    samples: Sequence[Mapping[str, Array]] = (),
    *,
    settings: Settings | None = None,
    constants: Mapping[str, Array] | None = None,
) -> Lowered:
    """Converts `model` for ranges that cover `samples`. The inputs in `constants` are built in."""
    _log.info("Converting %d nodes", len(model.graph.nodes))
    built_in = dict(constants or {})
    inputs = [declared for declared in model.graph.inputs if declared.name not in built_in]
    axes = InputAxes(inputs, request or ShapeRequest.of(), samples)
    net = new_network(trt, settings)
    signature = lower_model(net, model, axes.shapes, built_in)
    axes.add_size_inputs(net)
    ranges = RangeSearch(axes, net.facts, partial(accepts, net, model, axes, built_in)).choose()
    profile = axes.profile(ranges.ends)
    if axes.has_pinned_axis(ranges.ends):  # As a plain number it lets more fold.
        exact = ShapeRequest.matching(profile)
        return lower(trt, model, exact, samples, settings=settings, constants=constants)
    return Lowered(model, net, signature, axes, profile, ranges.ends, ranges.probes, built_in)


def accepts(
    net: Network, model: Model, axes: InputAxes, built_in: Mapping[str, Array], point: Point
) -> bool:
    """With fixed shapes everything folds, and any misfit shows."""
    shapes = evaluate(axes.shapes, point)
    values = {
        name: np.array(numbers, net.inputs[name].dtype).reshape(shapes[name])
        for name, numbers in evaluate(axes.values, point).items()
    }
    fixed = new_network(net.trt, net.settings)
    try:
        lower_model(fixed, model, shapes, {**built_in, **values})
    except ConversionError:
        return False
    return not fixed.facts.is_unusual
