"""A model as a TensorRT network with shape ranges: the step that every entry point shares."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_layers.compiler.building import build_plan
from onnx2trt_layers.compiler.input_axes import InputAxes, Point, evaluate
from onnx2trt_layers.compiler.refitting import Refit
from onnx2trt_layers.compiler.shape_ranges import Ranges, RangeSearch
from onnx2trt_layers.errors import BuildFailure, ConversionError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.layers.control.conditional import BOTH_BRANCHES, BRANCHES
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.limits import MAX_ELEMENTS, MAX_FORM_ELEMENTS
from onnx2trt_layers.lowering.model_io import lower_model
from onnx2trt_layers.network import Array, DType, Network, Shape, dtypes
from onnx2trt_layers.network.choices import Pick
from onnx2trt_layers.network.dims import Evaluator
from onnx2trt_layers.network.facts import Facts
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.runtime.profiles import Profile, ShapeRequest
from onnx2trt_layers.runtime.signature import Feeds, Signature
from onnx2trt_layers.target import faults, log
from onnx2trt_layers.target.target import Target

if TYPE_CHECKING:
    from onnx2trt_layers.replay import Replay
    from onnx2trt_layers.replay.evaluator import Hook

_log = logging.getLogger(__name__)

Simulate = Callable[["Lowered", Any], Mapping[str, Array]]


@dataclass(frozen=True)
class Lowered:
    model: Model
    net: Network
    signature: Signature
    axes: InputAxes
    profile: Profile
    #: The inputs that are built in.
    constants: Mapping[str, Array]
    #: How each profile was chosen.
    ranges: Sequence[Ranges]
    #: The profiles after the first.
    further_profiles: Sequence[Profile] = ()
    #: The floats behind the model's choices, which stages give out for the check's sake.
    decisive: Sequence[str] = ()

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return self.profile, *self.further_profiles

    @property
    def ends(self) -> Sequence[Point]:
        """The first profile's min, opt and max."""
        return self.ranges[0].ends

    @property
    def probes(self) -> list[Point]:
        """The shapes at which accuracy is always checked."""
        return [point for ranges in self.ranges for point in ranges.probes]

    def cost(self, point: Point) -> int:
        """The elements of all tensors together. Sizes that depend on data may be their largest."""
        search, high = self.ranges[0].search, self.ends[2]
        of_data = {axis.symbol: high[axis.symbol] for axis in search.axes if axis.depends_on_data}
        return search.fixed_cost + search.cost(point | of_data)

    @property
    def picks(self) -> tuple[Pick, ...]:
        return tuple(dict.fromkeys(self.net.picks))

    @property
    def tunable(self) -> Mapping[tuple[str, str], tuple[str, ...]]:
        return self.net.facts.tunable

    @property
    def networks(self) -> Sequence[Lowered]:
        """Those that are built: itself, or one for each stage."""
        return [self]

    @cached_property
    def narrow_type(self) -> DType | None:
        """The coarsest 16-bit float that the network computes in, if any."""
        types = {dtype for dtype, _ in self.net.facts.tensors.values()}
        types.add(self.net.settings.narrow_type or dtypes.FLOAT32)
        return next((dtype for dtype in dtypes.HALVES[::-1] if dtype in types), None)

    @property
    def float64_tensors(self) -> list[str]:
        """Those of the main graph that are computed as the engine runs."""
        names = (name for node in self.model.graph.nodes for name in node.outputs)
        values = {name: self.net.values[name] for name in names if name in self.net.values}
        return [n for n, x in values.items() if x.dtype == dtypes.FLOAT64 and x.array is None]

    @cached_property
    def replayer(self) -> Replay:
        from onnx2trt_layers.replay import Replay  # Only a check needs it.

        return Replay(self.net.trt, self.net.definition, self.net.weights.unreadable)

    def replay(self, feeds: Feeds, hooks: Mapping[str, Hook] | None = None) -> dict[str, Array]:
        """Simulates the network on the CPU, and gives the model's outputs."""
        tensors = self.replayer.run(self.signature.to_tensors(feeds), hooks=hooks)
        return self.signature.from_tensors(tensors)

    def trace(self, feeds: Feeds, run: Simulate | None = None) -> dict[str, Array]:
        """As `replay`, with the tensors that pass between stages. `run` simulates one network."""
        return dict((run or Lowered.replay)(self, feeds))

    def check_sizes(self, feeds: Feeds) -> None:
        """Raises if a size that depends on data leaves its bounds. One network has none."""

    def build(self) -> memoryview:
        refit = None
        if self.net.settings.builder.refittable:
            refit = Refit(self.net, self.model, self.profiles)
            if (plan := refit.of_earlier_plan()) is not None:
                return plan
        _log.info("Building the engine")
        return build_plan(self.net, self.signature, *self.profiles, refit=refit)


def lower(
    target: Target,
    model: Model,
    request: ShapeRequest | None = None,
    samples: Sequence[Mapping[str, Array]] = (),
    settings: Settings | None = None,
    *,
    constants: Mapping[str, Array] | None = None,
) -> Lowered:
    """Converts `model` for ranges that cover `samples`. The inputs in `constants` are built in."""
    _log.info("Converting %d nodes", len(model.graph.nodes))
    built_in = dict(constants or {})
    inputs = [declared for declared in model.graph.inputs if declared.name not in built_in]
    axes = InputAxes(inputs, request or ShapeRequest.of(), samples)
    net = new_network(target, settings)
    signature = lower_model(net, model, axes.shapes, built_in)
    axes.add_size_inputs(net)
    ranges = RangeSearch(axes, net.facts, partial(accepts, net, model, axes, built_in)).choose()
    if outgrown := _outgrown_forms(net.facts, ranges.ends[2]):
        plain = net.settings.with_plain_nodes(outgrown, "its tensors would grow too large")
        return lower(target, model, request, samples, plain, constants=constants)
    profile = axes.profile(ranges.ends)
    forms = {
        place: form
        for place, (condition, form) in net.facts.other_forms.items()
        if any(Evaluator(end)(condition) == 0 for end in ranges.ends)
    }
    if forms or axes.has_pinned_axis(ranges.ends):  # As a plain number, that lets more fold.
        exact = ShapeRequest.matching(profile)
        return lower(
            target, model, exact, samples, net.settings.with_forms(forms), constants=constants
        )
    return Lowered(model, net, signature, axes, profile, built_in, [ranges])


def _outgrown_forms(facts: Facts, largest: Point) -> list[str]:
    value_of = Evaluator(largest)

    def peak(shapes: Sequence[Shape]) -> int:
        return max(
            (math.prod(value_of(size) or 1 for size in shape) for shape in shapes), default=0
        )

    if not facts.form_shapes:
        return []
    limit = min(max(MAX_FORM_ELEMENTS, 2 * peak(facts.shapes)), MAX_ELEMENTS)
    return [node for node, shapes in facts.form_shapes.items() if peak(shapes) > limit]


def accepts(
    net: Network, model: Model, axes: InputAxes, built_in: Mapping[str, Array], point: Point
) -> bool:
    """With fixed shapes everything folds, and any misfit shows."""
    shapes = evaluate(axes.shapes, point)
    values = {
        name: np.array(numbers, net.inputs[name].dtype).reshape(shapes[name])
        for name, numbers in evaluate(axes.values, point).items()
    }
    fixed = new_network(net.target, net.settings)
    try:
        lower_model(fixed, model, shapes, {**built_in, **values})
    except ConversionError:
        return False
    return not fixed.facts.is_unusual


def lower_and_build(
    lower_with: Callable[[Settings], Lowered], settings: Settings
) -> tuple[Lowered, memoryview]:
    """A plan, and the very network that it was built from: the one to check and to report."""
    return build_with_second_try(lower_with, lower_with(settings))


def build_with_second_try(
    lower_with: Callable[[Settings], Lowered], lowered: Lowered
) -> tuple[Lowered, memoryview]:
    if (second_try := after_failed_build(lowered)) is not None:
        with suppress(BuildFailure), log.muted_stderr():
            return lowered, lowered.build()
        lowered = lower_with(second_try)
        lowered.net.remark(
            "TensorRT cannot build the conditionals: the engine computes both branches."
        )
    return lowered, lowered.build()


def after_failed_build(lowered: Lowered) -> Settings | None:
    """Settings with other forms, if some may build where these do not."""
    net, forms = lowered.net, lowered.net.settings.forms
    may_help = net.facts.has_conditionals and net.target.has(faults.LAYERS_NEAR_CONDITIONAL)
    if not may_help or BRANCHES in forms:
        return None
    return replace(net.settings, forms={**forms, BRANCHES: BOTH_BRANCHES})
