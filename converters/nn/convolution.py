"""Conv and ConvTranspose."""

from collections.abc import Sequence
from dataclasses import replace

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.nn.convolution import convolution
from onnx2trt_layers.layers.nn.deconvolution import deconvolution, uncropped_sizes
from onnx2trt_layers.layers.nn.upsampled_convolution import merged_with_upsampling
from onnx2trt_layers.layers.nn.windows import Window, split_padding
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Size, Value, dims

from .._windows import kernel_size, per_axis, read_window


@converter("Conv")
def conv(
    net: Network,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(kernel_size(x, weights, kernel_shape), strides, dilations, pads, auto_pad)
    merged = merged_with_upsampling(x, weights, bias, window, group)
    return convolution(x, weights, bias, window, group) if merged is None else merged


@converter("ConvTranspose")
def conv_transpose(
    net: Network,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(kernel_size(x, weights, kernel_shape), strides, dilations, pads, auto_pad)
    extra = per_axis("output_padding", output_padding, window.rank, 0)
    spatial = x.shape[2:]
    natural = [size + n for size, n in zip(uncropped_sizes(spatial, window), extra, strict=True)]
    pre: Sequence[Size] = window.pre
    post: Sequence[Size] = window.post
    if output_shape:
        if len(output_shape) not in (window.rank, x.rank):
            raise Invalid(f"output_shape {output_shape} must have {window.rank} entries")
        wanted = output_shape[-window.rank :]
        for size, most, stride in zip(wanted, natural, window.strides, strict=True):
            net.require(
                dims.less(size, most + stride), f"output_shape {wanted} is too large for the input"
            )
        pre, _ = _crop_to(natural, wanted, window)
        post = [n - size - before for n, size, before in zip(natural, wanted, pre, strict=True)]
    elif window.same is not None:
        pre, post = _crop_to(
            natural, [n * s for n, s in zip(spatial, window.strides, strict=True)], window
        )
    if output_shape or any(extra):  # TensorRT's padding modes know neither.
        window = replace(window, same=None)
    post = [amount - n for amount, n in zip(post, extra, strict=True)]
    return deconvolution(x, weights, bias, window, group, pre, post)


def _crop_to(
    natural: Sequence[Size], wanted: Sequence[Size], window: Window
) -> tuple[list[Size], list[Size]]:
    """An odd total puts the extra element at the start, unless the mode is SAME_UPPER."""
    totals = [dims.maximum(have - want, 0) for have, want in zip(natural, wanted, strict=True)]
    return split_padding(totals, extra_at_end=window.same == "SAME_UPPER")
