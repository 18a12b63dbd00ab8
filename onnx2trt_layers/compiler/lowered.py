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
from onnx2trt_layers.compiler.refitting import Refit
from onnx2trt_layers.compiler.turing import refuse_what_turing_lacks
from onnx2trt_layers.errors import BuildFailure, ConversionError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.metadata import metadata_of
from onnx2trt_layers.layers.control.conditional import BOTH_BRANCHES, BRANCHES
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.limits import MAX_ELEMENTS, MAX_FORM_ELEMENTS
from onnx2trt_layers.lowering.model_io import lower_model
from onnx2trt_layers.network import Array, DType, Network, Shape, dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.choices import Pick
from onnx2trt_layers.network.dims import Evaluator
from onnx2trt_layers.network.facts import Facts
from onnx2trt_layers.runtime.profiles import Profile, ShapeRequest
from onnx2trt_layers.runtime.signature import Feeds
from onnx2trt_layers.shapes.input_axes import InputAxes, Point, evaluate
from onnx2trt_layers.shapes.ranged_network import RangedNetwork
from onnx2trt_layers.shapes.several_profiles import axes_for_all, held_to
from onnx2trt_layers.shapes.shape_ranges import RangeSearch
from onnx2trt_layers.shapes.shortfalls import shortfalls_of
from onnx2trt_layers.target import faults, log
from onnx2trt_layers.target.target import Target

if TYPE_CHECKING:
    from onnx2trt_layers.replay import Replay
    from onnx2trt_layers.replay.evaluator import Hook

_log = logging.getLogger(__name__)

Arrays = Mapping[str, Array]
Simulate = Callable[["Lowered", Any], Mapping[str, Array]]


@dataclass(frozen=True)
class Lowered(RangedNetwork):
    model: Model
    #: The inputs that are built in.
    constants: Mapping[str, Array]
    #: The floats behind the model's choices, which stages give out for the check's sake.
    decisive: Sequence[str] = ()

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
    def has_16_bit_tensors(self) -> bool:
        """Whether the model itself has 16-bit floats, whatever precision was asked for."""
        return any(dtype in dtypes.HALVES for dtype, _ in self.net.facts.tensors.values())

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
        refuse_what_turing_lacks(self.net, self.model)
        refit = None
        if self.net.settings.builder.refittable:
            refit = Refit(self.net, self.model, self.profiles)
            if (plan := refit.of_earlier_plan()) is not None:
                return plan
        _log.info("Building the engine")
        metadata = metadata_of(self.model)
        return build_plan(self.net, self.signature, *self.profiles, refit=refit, metadata=metadata)


def lower(
    target: Target,
    model: Model,
    request: ShapeRequest | None = None,
    samples: Sequence[Mapping[str, Array]] = (),
    attempt: Attempt | None = None,
    *,
    constants: Mapping[str, Array] | None = None,
) -> Lowered:
    """Converts `model` for ranges that cover `samples`. The inputs in `constants` are built in."""
    built_in = dict(constants or {})
    inputs = [declared for declared in model.graph.inputs if declared.name not in built_in]
    axes = InputAxes(inputs, request or ShapeRequest.of(), samples)
    lowered = over_profiles(_without_ranges(target, model, axes, attempt, built_in))
    if (other := revised(lowered)) and other.plain_nodes != lowered.net.attempt.plain_nodes:
        return lower(target, model, request, samples, other, constants=constants)
    shortfalls = tuple(shortfalls_of(axes, lowered.ranges[0]))
    if other or axes.has_pinned_axis(lowered.ends):  # As a plain number, that lets more fold.
        exact = ShapeRequest.matching(lowered.profile)
        lowered = lower(target, model, exact, samples, other or attempt, constants=constants)
    return replace(lowered, shortfalls=shortfalls)


def lower_for_all(
    target: Target, model: Model, profiles: Sequence[Profile], attempt: Attempt
) -> Lowered:
    """Converts `model` into one network that serves all these `profiles`."""
    axes = axes_for_all(model, profiles)
    lowered = over_profiles(_without_ranges(target, model, axes, attempt, {}), profiles)
    other = revised(lowered)
    return lower_for_all(target, model, profiles, other) if other else lowered


def _without_ranges(
    target: Target, model: Model, axes: InputAxes, attempt: Attempt | None, built_in: Arrays
) -> Lowered:
    _log.info("Converting the nodes to TensorRT layers")
    net = new_network(target, attempt)
    signature = lower_model(net, model, axes.shapes, built_in)
    axes.learn_from(net, signature)
    return Lowered(net, signature, axes, (), (), model, built_in)


def over_profiles(lowered: Lowered, profiles: Sequence[Profile] = ()) -> Lowered:
    """Gives the same network with these `profiles`, or else with the one that its axes ask for."""
    net, axes = lowered.net, lowered.axes
    judge = partial(_accepts, net, lowered.model, axes, lowered.constants)
    wished = [held_to(axes, profile) for profile in profiles] or [axes]
    found = [RangeSearch(each, net, judge).choose() for each in wished]
    return replace(lowered, profiles=tuple(axes.profile(x.ends) for x in found), ranges=found)


def revised(lowered: Lowered) -> Attempt | None:
    """Gives an attempt with other forms, if some do not hold over the ranges that were found."""
    facts, attempt = lowered.net.facts, lowered.net.attempt
    if outgrown := [x for each in lowered.ranges for x in _outgrown_forms(facts, each.ends[2])]:
        return attempt.with_plain_nodes(outgrown, "its tensors would grow too large")
    ends = [Evaluator(end) for each in lowered.ranges for end in each.ends]
    forms = {
        place: form
        for place, (condition, form) in facts.other_forms.items()
        if any(value_of(condition) == 0 for value_of in ends)
    }
    largest = [Evaluator(each.ends[2]) for each in lowered.ranges]
    forms |= {
        place: form
        for place, (condition, form) in facts.forms_at_most.items()
        if largest and all(value_of(condition) for value_of in largest)
    }
    return attempt.with_forms(forms) if forms else None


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


def _accepts(
    net: Network, model: Model, axes: InputAxes, built_in: Mapping[str, Array], point: Point
) -> bool:
    """With fixed shapes everything folds, and any misfit shows."""
    shapes = evaluate(axes.shapes, point)
    values = {
        name: np.array(numbers, net.inputs[name].dtype).reshape(shapes[name])
        for name, numbers in evaluate(axes.values, point).items()
    }
    fixed = new_network(net.target, net.attempt)
    try:
        lower_model(fixed, model, shapes, {**built_in, **values})
    except ConversionError:
        return False
    return not fixed.facts.is_unusual


def lower_and_build(
    lower_with: Callable[[Attempt], Lowered], attempt: Attempt
) -> tuple[Lowered, memoryview]:
    """Gives a plan and the very network that it was built from, with no check and no repair."""
    if second_try := after_failed_build(attempt, lowered := lower_with(attempt)):
        with suppress(BuildFailure), log.muted_stderr():
            return lowered, lowered.build()
        lowered = lower_with(second_try)
    return lowered, lowered.build()


def after_failed_build(attempt: Attempt, lowered: Lowered) -> Attempt | None:
    """Gives an attempt with other forms, if some may build where those of `lowered` do not."""
    net, forms = lowered.net, attempt.settings.forms
    may_help = net.facts.has_conditionals and net.target.has(faults.LAYERS_NEAR_CONDITIONAL)
    if not may_help or BRANCHES in forms:
        return None
    told = {"TensorRT cannot build the conditionals: the engine computes both branches.": ()}
    attempt = attempt.with_settings(forms={**forms, BRANCHES: BOTH_BRANCHES})
    return replace(attempt, repairs={**attempt.repairs, **told})
