"""Shape ranges: those that the user asks for, and those that an engine is built with."""

from __future__ import annotations

import math
import operator
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from onnx2trt_layers.errors import UsageError

Shapes: TypeAlias = Mapping[str, Sequence[int]]
#: Users may also name an axis, with one number.
GivenShapes: TypeAlias = Mapping[str, Sequence[int] | int]


class Range(NamedTuple):
    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]

    def holds(self, numbers: Sequence[int]) -> bool:
        return len(numbers) == len(self.min) and all(
            low <= number <= high
            for low, number, high in zip(self.min, numbers, self.max, strict=True)
        )


@dataclass(frozen=True)
class Profile:
    #: The range of every input's shape.
    shapes: dict[str, Range]
    #: The range of the elements of each input that feeds shapes.
    values: dict[str, Range] = field(default_factory=dict)

    @classmethod
    def of_json(cls, shapes: Mapping[str, Any], values: Mapping[str, Any]) -> Profile:
        """There each range is three lists."""
        sides = shapes, values
        return cls(*({n: Range(*map(tuple, ends)) for n, ends in side.items()} for side in sides))

    @property
    def is_static(self) -> bool:
        return all(ends.min == ends.max for ends in (*self.shapes.values(), *self.values.values()))

    def at_opt(self) -> Profile:
        """For nothing but what this one is tuned for."""
        shapes, values = (
            {name: Range(ends.opt, ends.opt, ends.opt) for name, ends in side.items()}
            for side in (self.shapes, self.values)
        )
        return Profile(shapes, values)

    def distance(self, inputs: Mapping[str, Any]) -> float:
        """How far arrays that it holds are from what it is tuned for."""
        pairs = [(ends.opt, inputs[name].shape) for name, ends in self.shapes.items()]
        pairs += [(ends.opt, inputs[name].ravel().tolist()) for name, ends in self.values.items()]
        return sum(
            abs(math.log1p(abs(tuned)) - math.log1p(abs(given)))
            for pair in pairs
            for tuned, given in zip(*pair, strict=True)
        )


class ShapeRequest(NamedTuple):
    """The user's wishes. What they leave out is chosen."""

    min: Shapes
    opt: Shapes
    max: Shapes

    @classmethod
    def of(
        cls,
        shapes: GivenShapes | None = None,
        min_shapes: GivenShapes | None = None,
        opt_shapes: GivenShapes | None = None,
        max_shapes: GivenShapes | None = None,
    ) -> ShapeRequest:
        fixed = _checked(shapes)
        ends = [_checked(end) for end in (min_shapes, opt_shapes, max_shapes)]
        for name in fixed:
            if any(name in end for end in ends):
                raise UsageError(f"'{name}' is given both one shape and a range. Give only one.")
        return cls(*(fixed | end for end in ends))

    @classmethod
    def of_profile(cls, profile: Mapping[str, GivenShapes]) -> ShapeRequest:
        names = ("shapes", "min_shapes", "opt_shapes", "max_shapes")
        if not isinstance(profile, Mapping) or not profile.keys() <= set(names):
            raise UsageError(f"A profile is a dict with keys among {names}, not {profile!r}.")
        return cls.of(**profile)

    @classmethod
    def matching(cls, profile: Profile) -> ShapeRequest:
        ranges = profile.shapes | profile.values
        return cls(*({name: ends[end] for name, ends in ranges.items()} for end in range(3)))


def _checked(shapes: GivenShapes | None) -> dict[str, tuple[int, ...]]:
    try:
        return {
            name: tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
            for name, shape in (shapes or {}).items()
        }
    except (AttributeError, TypeError):
        raise UsageError(
            f"Shapes map input names to whole numbers, as in {{'x': (1, 3)}}, not {shapes!r}."
        ) from None


def holding(profiles: Sequence[Profile], inputs: Mapping[str, Any]) -> dict[int, Profile]:
    """By index, the profiles that hold these arrays. If none does, it says how to get one."""
    misfits = [_misfits(profile, inputs) for profile in profiles]
    if all(misfits):
        ranged = [m for m, profile in zip(misfits, profiles, strict=True) if not profile.is_static]
        problems = dict.fromkeys(str(each[0]) for each in ranged or misfits)
        raise UsageError(f"{' Or: '.join(problems)}{_way_out((ranged or misfits)[0])}")
    return {index: profile for index, profile in enumerate(profiles) if not misfits[index]}


class _Misfit(NamedTuple):
    name: str
    what: str
    numbers: Sequence[int]
    ends: Range

    def __str__(self) -> str:
        low, _, high = self.ends
        span = spell(low) + ("" if low == high else f" to {spell(high)}")
        given = f"{self.what} {spell(self.numbers)}"
        return f"The input '{self.name}' has the {given}, but the engine takes {span}."


def _misfits(profile: Profile, inputs: Mapping[str, Any]) -> list[_Misfit]:
    found = [_Misfit(n, "shape", inputs[n].shape, ends) for n, ends in profile.shapes.items()]
    found += (
        _Misfit(name, "values", inputs[name].ravel().tolist(), ends)
        for name, ends in profile.values.items()
    )
    return [each for each in found if not each.ends.holds(each.numbers)]


def _way_out(misfits: Sequence[_Misfit]) -> str:
    """The call's own sizes are the maximum: a mix with the engine's may not suit the model."""
    if any(len(each.numbers) != len(each.ends.min) for each in misfits):
        return ""
    fixed, lows, highs = (dict[str, Sequence[int]]() for _ in range(3))
    for name, _, numbers, (low, _, high) in misfits:
        if low == high:
            fixed[name] = numbers
            continue
        if (least := tuple(map(min, low, numbers))) != low:
            lows[name] = least
        if tuple(map(max, high, numbers)) != high:
            highs[name] = numbers
    given = {"--shapes": fixed, "--min-shapes": lows, "--max-shapes": highs}
    flags = " ".join(spell_flag(flag, shapes) for flag, shapes in given.items() if shapes)
    return f" If the model allows that, convert again with {flags} or a wider range."


def spell_flag(flag: str, shapes: Shapes) -> str:
    """As it is typed in a shell."""
    return f"{flag} {shlex.quote(','.join(f'{name}:{spell(n)}' for name, n in shapes.items()))}"


def spell(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def spell_range(ends: Range) -> str:
    return f"min {spell(ends.min)}, opt {spell(ends.opt)}, max {spell(ends.max)}"
