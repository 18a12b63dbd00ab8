"""The error that gathers every refused node of a graph."""

from collections.abc import Sequence

from onnx2trt_layers.errors import ConversionError, Refusal


class Refused(ConversionError):
    """Some nodes were refused. `needed_constants` are inputs that would help as constants."""

    def __init__(
        self, refusals: Sequence[Refusal], needed_constants: frozenset[str], *, invalid: bool
    ) -> None:
        super().__init__(_summary(refusals), refusals)
        self.needed_constants = needed_constants
        #: Whether one of the nodes could run nowhere, as against only not in TensorRT.
        self.invalid = invalid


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
