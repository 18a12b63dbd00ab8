"""Chooses an engine's profiles, from a first conversion of the model."""

from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.runtime.profiles import Profile, ShapeRequest
from onnx2trt_layers.shapes.larger_shapes import larger_maxima
from onnx2trt_layers.shapes.ranged_network import RangedNetwork
from onnx2trt_layers.shapes.token_profile import for_single_tokens

#: A maximum with no larger tensor takes too little memory to be worth a profile for small calls.
_SMALL_TENSOR = 2**22
#: The default ranges of these axes reach over a hundred times the typical size.
_FAR_REACHING = ("audio", "rows")


class Purpose(Enum):
    """Why an engine has a profile, as its report says with the profile's number."""

    ASKED = ""
    TOKENS = (
        "Profile 0 takes prompts, and profile {} runs single tokens faster. --no-static-profile "
        "leaves that out."
    )
    TYPICAL = (
        "Profile {} is for the typical shapes alone, and runs them faster. It takes a few MB, and "
        "--no-static-profile leaves it out."
    )
    LARGER = (
        "Profile {} takes sizes that profile 0 has no room for, but only in smaller batches. For "
        "one profile, give --max-shapes."
    )
    SMALL = (
        "Profile {} runs calls up to the typical shapes in less GPU memory. --no-static-profile "
        "leaves it out."
    )


class Chosen(NamedTuple):
    profile: Profile
    purpose: Purpose = Purpose.ASKED


def profiles_around(survey: RangedNetwork, asked: ShapeRequest, settings: Settings) -> list[Chosen]:
    """Gives the one profile that was `asked` for, grown where it was left open, and further ones.

    Programs select profiles by number, so those for larger and smaller shapes come last.
    """
    low, opt, _ = survey.ends
    first, *larger = ((low, opt, high) for high in larger_maxima(survey, asked))
    chosen = [Chosen(survey.axes.profile(first))]
    grown = replace(survey, ranges=[replace(survey.ranges[0], ends=first)])
    if settings.further_profiles and (tokens := for_single_tokens(grown, asked)):
        chosen.append(Chosen(tokens, Purpose.TOKENS))
    if settings.static_profile and not chosen[0].profile.is_static:
        chosen.append(Chosen(survey.profile.at_opt(), Purpose.TYPICAL))
    chosen += (Chosen(survey.axes.profile(ends), Purpose.LARGER) for ends in larger)
    if settings.further_profiles and _burdens_small_calls(grown, asked):
        chosen.append(Chosen(survey.axes.profile((low, opt, opt)), Purpose.SMALL))
    return chosen


def _burdens_small_calls(survey: RangedNetwork, asked: ShapeRequest) -> bool:
    """Whether every call would take the memory of a far maximum that the user did not ask for."""
    search, (_, opt, high) = survey.ranges[0].search, survey.ends
    far = {axis.symbol.dim for axis in search.axes if axis.role in _FAR_REACHING}
    is_large = search.peak(high) > max(_SMALL_TENSOR, search.peak(opt))
    is_ours = bool(far - survey.axes.bounded_by(asked))
    return is_ours and is_large and not survey.net.facts.allows_memory_by_shape
