"""Axes as ONNX counts them, and TensorRT's limits on shapes."""

from collections.abc import Sequence

from onnx2trt_layers.errors import Invalid, OverLimit, Unsupported
from onnx2trt_layers.limits import MAX_ELEMENTS, MAX_RANK
from onnx2trt_layers.network import dims
from onnx2trt_layers.network.dims import Size


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: list[int], rank: int) -> list[int]:
    result = [normalize_axis(axis, rank) for axis in axes]
    if len(set(result)) != len(result):
        raise Invalid(f"axes {axes} name an axis twice")
    return result


def check_shape(shape: Sequence[Size]) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(
            f"a tensor has rank {len(shape)}, and TensorRT's limit is {MAX_RANK}",
            hint="Only reshapes and transposes may see higher ranks: merge axes first",
        )
    check_volume(shape)


def check_volume(shape: Sequence[Size]) -> None:
    volume = dims.product(size for size in shape if isinstance(size, int))
    if isinstance(volume, int) and volume > MAX_ELEMENTS:
        raise OverLimit(
            f"a tensor of shape {list(shape)} is too large: the limit is {MAX_ELEMENTS} elements",
            hint="Use smaller shapes",
        )
