"""Reads the window attributes that convolutions and pools share."""

from collections.abc import Sequence

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.network import Value

_AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


def per_axis(name: str, given: Sequence[int] | None, count: int, default: int) -> tuple[int, ...]:
    """An attribute with `count` entries, none of them below its default."""
    if not given:
        return (default,) * count
    if len(given) != count:
        raise Invalid(f"{name} {list(given)} must have {count} entries")
    if min(given) < default:
        raise Invalid(f"{name} {list(given)} must be at least {default}")
    return tuple(given)


def read_window(
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> Window:
    rank = len(kernel)
    if auto_pad not in _AUTO_PADS:
        raise Invalid(f"auto_pad '{auto_pad}' is not one of ONNX's")
    amounts = per_axis("pads", pads, 2 * rank, 0)
    if auto_pad not in ("NOTSET", "") and any(amounts):
        raise Invalid(f"pads {list(amounts)} contradict auto_pad '{auto_pad}'")
    return Window(
        per_axis("kernel_shape", kernel, rank, 1),
        per_axis("strides", strides, rank, 1),
        per_axis("dilations", dilations, rank, 1),
        amounts[:rank],
        amounts[rank:],
        auto_pad if auto_pad.startswith("SAME") else None,
    )


def kernel_size(x: Value, weights: Value, kernel_shape: Sequence[int] | None) -> list[int]:
    """The spatial sizes of convolution weights, checked against the input and the attribute."""
    if x.rank != weights.rank or x.rank < 3:
        raise Invalid(f"the input has rank {x.rank} and the weights have rank {weights.rank}")
    sizes = [weights.static(axis, "the kernel size") for axis in range(2, weights.rank)]
    if kernel_shape and list(kernel_shape) != sizes:
        raise Invalid(
            f"kernel_shape {list(kernel_shape)} contradicts the weights {list(weights.shape)}"
        )
    return sizes
