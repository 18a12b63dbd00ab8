"""A further profile for one shape, at which a dynamic engine is as fast as a static one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from onnx2trt_layers.compiler.lowered import Lowered, lower
from onnx2trt_layers.compiler.stages.staged import Staged
from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.network.choices import FUSED, GROUPED
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.runtime.profiles import ShapeRequest

_NOTE = (
    "Profile {} is for the typical shapes alone, and runs them faster. It takes a few MB, and "
    "--no-static-profile leaves it out."
)


def with_static_profile(
    lowered: Lowered, lower_with: Callable[[Settings], Lowered], index: int
) -> Lowered:
    """For the shapes that the first profile is tuned for. It becomes the profile `index`."""
    if isinstance(lowered, Staged) or lowered.profile.is_static:
        return lowered
    net, profile = lowered.net, lowered.profile.at_opt()
    with suppress(ConversionError):  # Then the check, or a run, says what is wrong at that shape.
        request = ShapeRequest.matching(profile)
        static = lower(net.target, lowered.model, request, (), net.settings)
        picked = {(pick.choice, pick.node): pick.form for pick in static.picks}
        settings = replace(serving_all(net.settings, [static]), typical_forms=picked)
        both = lower_with(settings)
        both.net.remark(_NOTE.format(index))
        further = list(both.further_profiles)
        further.insert(index - 1, both.profile.at_opt())
        return replace(both, further_profiles=further)
    return lowered


def serving_all(settings: Settings, alone: Sequence[Lowered]) -> Settings:
    """For a network that serves the profiles of all these. Some faults need fixed shapes."""
    few = {(p.choice, p.node) for each in alone for p in each.picks if p.form in (FUSED, GROUPED)}
    settings = replace(settings, for_few_tokens=settings.for_few_tokens | few)
    for static in (each for each in alone if each.profile.is_static):
        barriers = settings.barriers | static.net.facts.barriers
        settings = replace(settings, has_static_profile=True, barriers=barriers)
    return settings
