"""Pad."""

from itertools import combinations

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.lowering import Sizes, converter
from onnx2trt_layers.network import Network, Size, Value, dims
from onnx2trt_layers.network.axes import normalize_axes

SAMPLE_MODES = {"constant": "FILL", "reflect": "REFLECT", "edge": "CLAMP", "wrap": "WRAP"}


@converter("Pad", since=2)
def pad(
    net: Network,
    data: Value,
    pads: Sizes,
    value: Value | None = None,
    axes: Sizes | None = None,
    *,
    mode: str,
) -> Value:
    if mode not in SAMPLE_MODES:
        raise Invalid(f"mode '{mode}' is not one of {', '.join(SAMPLE_MODES)}")
    axes = list(range(data.rank)) if axes is None else axes
    if len(pads) != 2 * len(axes):
        raise Invalid(f"pads must have {2 * len(axes)} entries, not {len(pads)}")
    normalize_axes([axis for axis in axes if isinstance(axis, int)], data.rank)
    for axis in axes:
        in_range = dims.at_most(-data.rank, axis) * dims.less(axis, data.rank)
        net.require(in_range, f"axis {axis} is out of range for rank {data.rank}")
    for one, other in combinations(axes, 2):
        net.require(1 - dims.equal(one % data.rank, other % data.rank), "an axis is named twice")

    def per_axis(amounts: list[Size]) -> list[Size]:
        return [
            sum(dims.equal(axis % data.rank, i) * n for axis, n in zip(axes, amounts, strict=True))
            for i in range(data.rank)
        ]

    fill = None if value is None or value.size == 0 else layers.cast(value, data.dtype)
    before, after = per_axis(pads[: len(axes)]), per_axis(pads[len(axes) :])
    return layers.pad(data, before, after, SAMPLE_MODES[mode], fill)
