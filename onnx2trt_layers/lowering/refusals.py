"""The error that gathers every refused node of a graph, and the errors that nobody foresaw."""

from collections.abc import Sequence, Set

from onnx2trt_layers.errors import (
    ConversionError,
    ConverterBug,
    Invalid,
    OverLimit,
    Refusal,
    Unsupported,
)


class Refused(ConversionError):
    """Some nodes were refused. `needed_constants` are inputs that would help as constants."""

    def __init__(
        self, refusals: Sequence[Refusal], needed_constants: frozenset[str], kinds: Set[type]
    ) -> None:
        super().__init__(_summary(refusals), refusals)
        #: `kinds` are those of `Unsupported` that the converters raised.
        self.needed_constants, self.kinds = needed_constants, kinds

    @property
    def invalid(self) -> bool:
        """Whether one of the nodes could run nowhere, as against only not in TensorRT."""
        return Invalid in self.kinds


def _summary(refusals: Sequence[Refusal]) -> str:
    alike: dict[tuple[str, str], list[Refusal]] = {}
    for refusal in refusals:
        alike.setdefault((refusal.operator, refusal.reason), []).append(refusal)
    lines = [
        f"{first}" + (f" The same holds for {len(others)} more." if others else "")
        for first, *others in alike.values()
    ]
    if len(refusals) == 1:
        return f"Cannot convert {lines[0]}"
    return "\n  ".join([f"Cannot convert {len(refusals)} nodes:", *lines])


def unforeseen(error: Exception) -> tuple[type[ConversionError], Unsupported]:
    """What to raise, and to say, for an exception that none of our code expected."""
    if isinstance(error, MemoryError):
        reason = "it is too large for the memory that is free"
        return ConversionError, OverLimit(reason, hint="Use smaller shapes")
    if isinstance(error, OverflowError):
        return ConversionError, Invalid(f"one of its numbers is too large ({error})")
    hint = "This is a bug in onnx2trt-layers: please report it, with the model if you can"
    return ConverterBug, Unsupported(f"{type(error).__name__}: {error}"[:300], hint=hint)
