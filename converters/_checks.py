"""Checks that a node's attributes and operands make sense."""

from collections.abc import Collection, Sequence

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.network import Size, Value, dims


def check_choice(name: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise Invalid(f"{name} '{given}' is not one of {', '.join(choices)}")


def numbered(name: str, number: int, choices: Sequence[str]) -> str:
    """The choice for which an integer attribute stands."""
    if not isinstance(number, int) or not 0 <= number < len(choices):
        listed = ", ".join(f"{index} ({choice})" for index, choice in enumerate(choices))
        raise Invalid(f"{name} {number!r} is not one of {listed}")
    return choices[number]


def require_shape(name: str, operand: Value, shape: Sequence[Size]) -> None:
    reason = f"the input '{name}' has the shape {list(operand.shape)}, but {list(shape)} is needed"
    if operand.rank != len(shape):
        raise Invalid(reason)
    for have, want in zip(operand.shape, shape, strict=True):
        operand.net.require(dims.equal(have, want), reason)
