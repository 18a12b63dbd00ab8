"""Tells the calls that must not get kernels of their own, as they would spoil later ones.

See `faults.KERNEL_OF_ONE_PIXEL`.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple


class Limit(NamedTuple):
    name: str
    #: An axis of that input; or an element, if its values feed shapes.
    place: int
    largest: int


def gives_one_pixel(
    cases: Sequence[Sequence[Limit]], inputs: Mapping[str, Any], by_value: Collection[str]
) -> bool:
    """Whether the inputs keep all limits of some case."""

    def keeps(name: str, place: int, largest: int) -> bool:
        numbers = inputs[name].ravel() if name in by_value else inputs[name].shape
        return bool(numbers[place] <= largest)

    return any(all(keeps(*limit) for limit in limits) for limits in cases)
