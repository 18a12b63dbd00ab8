"""Makes one network for several shape profiles."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from onnx2trt_layers.compiler.input_axes import InputAxes, could_feed_shapes
from onnx2trt_layers.compiler.lowered import Lowered, accepts
from onnx2trt_layers.compiler.shape_ranges import RangeSearch
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.compiler.static_profile import serving_all
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.lowering.model_io import lower_model
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.runtime.profiles import Profile, Range, ShapeRequest

Sample = Mapping[str, Array]


def join_profiles(alone: Sequence[Lowered], settings: Settings) -> Lowered:
    """One network that serves the profiles of all of these, each of which was completed alone."""
    if len(alone) == 1:
        return alone[0]
    if any(isinstance(each, Staged) for each in alone):
        raise UsageError("A model that is cut into stages takes one shape profile. Give one.")
    model, target = alone[0].model, alone[0].net.target  # As the passes for stages left it.
    profiles = [each.profile for each in alone]
    # Axes of one name stay apart if any profile gives them different sizes.
    corners = [_stand_in(profile, end) for profile in profiles for end in range(3)]
    axes = InputAxes(model.graph.inputs, _envelope(profiles), corners)
    for each in alone:
        own = each.net.settings
        plain_nodes = {**settings.plain_nodes, **own.plain_nodes}
        settings = replace(settings.with_forms(own.node_forms), plain_nodes=plain_nodes)
    net = new_network(target, serving_all(settings, alone))
    signature = lower_model(net, model, axes.shapes)
    axes.add_size_inputs(net)
    judge = partial(accepts, net, model, axes, {})
    found = [RangeSearch(_held_to(axes, each), net.facts, judge).choose() for each in profiles]
    first, *further = (axes.profile(each.ends) for each in found)
    return Lowered(model, net, signature, axes, first, {}, found, further)


def share_out_samples(
    model: Model, requests: Sequence[ShapeRequest], samples: Sequence[Sample]
) -> list[list[Sample]]:
    """For each profile, the samples that it is the first to allow."""
    if len(requests) == 1:
        return [list(samples)]
    shares: list[list[Sample]] = [[] for _ in requests]
    for number, sample in enumerate(samples, 1):
        index = next((i for i, each in enumerate(requests) if _allows(model, each, sample)), None)
        if index is None:
            raise UsageError(f"Sample number {number} of the inputs is outside every profile.")
        shares[index].append(sample)
    return shares


def _allows(model: Model, request: ShapeRequest, sample: Sample) -> bool:
    for declared in model.graph.inputs:
        name, array = declared.name, sample[declared.name]
        of_values = could_feed_shapes(declared) and any(
            end.get(name, array.shape) != array.shape for end in request
        )
        numbers = array.ravel().tolist() if of_values else array.shape
        ends = zip(
            request.min.get(name, numbers), numbers, request.max.get(name, numbers), strict=False
        )
        if any(
            (low is not None and n < low) or (high is not None and n > high)
            for low, n, high in ends
        ):
            return False
    return True


def _stand_in(profile: Profile, end: int) -> Sample:
    """Inputs that take no memory, at one end of a profile."""
    blanks = {name: np.broadcast_to(False, ends[end]) for name, ends in profile.shapes.items()}
    return blanks | {
        name: np.reshape(ends[end], blanks[name].shape) for name, ends in profile.values.items()
    }


def _envelope(profiles: Sequence[Profile]) -> ShapeRequest:
    def widest(kind: Sequence[Mapping[str, Range]]) -> dict[str, Range]:
        return {
            name: Range(
                tuple(map(min, *(ranges[name].min for ranges in kind))),
                first.opt,
                tuple(map(max, *(ranges[name].max for ranges in kind))),
            )
            for name, first in kind[0].items()
            if all(name in ranges for ranges in kind)
        }

    shapes, values = widest([p.shapes for p in profiles]), widest([p.values for p in profiles])
    return ShapeRequest.matching(Profile(shapes, values))


def _held_to(axes: InputAxes, profile: Profile) -> InputAxes:
    """The same axes, wished to have the ranges of `profile`."""
    wishes = {
        size: tuple(numbers)
        for sizes, ranges in ((axes.shapes, profile.shapes), (axes.values, profile.values))
        for name in sizes.keys() & ranges.keys()
        for size, *numbers in zip(sizes[name], *ranges[name], strict=True)
    }
    held = copy(axes)
    held.axes = [
        replace(axis, wishes=wishes.get(axis.symbol.dim, axis.wishes), seen=())
        for axis in axes.axes
    ]
    return held
