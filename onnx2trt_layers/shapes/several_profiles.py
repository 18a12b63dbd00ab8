"""Relates several shape profiles to the one set of axes that their network has."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.network import Array
from onnx2trt_layers.runtime.profiles import Profile, Range, ShapeRequest
from onnx2trt_layers.shapes.input_axes import InputAxes, could_feed_shapes

Sample = Mapping[str, Array]


def axes_for_all(model: Model, profiles: Sequence[Profile]) -> InputAxes:
    """Axes of one name stay apart if any profile gives them different sizes."""
    corners = [_stand_in(profile, end) for profile in profiles for end in range(3)]
    return InputAxes(model.graph.inputs, _envelope(profiles), corners)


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


def held_to(axes: InputAxes, profile: Profile) -> InputAxes:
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
