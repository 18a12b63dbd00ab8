"""Deconvolution: the geometry that all of its forms share."""

from collections.abc import Sequence
from dataclasses import replace

from onnx2trt_layers.layers.movement.padding import pad
from onnx2trt_layers.layers.movement.shuffle import along, squeeze, unsqueeze, with_static_axis
from onnx2trt_layers.layers.nn.convolution_layer import check_operands
from onnx2trt_layers.layers.nn.deconvolution_rule import choose_form
from onnx2trt_layers.layers.nn.subpixel import undilated_if_strided
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.network import Size, Value, dims
from onnx2trt_layers.target import faults


def uncropped_sizes(spatial: Sequence[Size], window: Window) -> list[Size]:
    return [
        (size - 1) * stride + extent
        for size, stride, extent in zip(spatial, window.strides, window.extents, strict=True)
    ]


def deconvolution(
    x: Value,
    kernel: Value,
    bias: Value | None,
    window: Window,
    groups: int,
    pre: Sequence[Size],
    post: Sequence[Size],
) -> Value:
    """Spreads `x` [N, C, *spatial] through `kernel` [C, M / groups, *window.kernel].

    `pre` and `post` are cropped from the result, in place of the window's padding; negative
    amounts extend it with the bias alone. `window.same` says that they follow that padding mode.
    """
    channels = kernel.static(0, "the number of input channels")
    maps = kernel.static(1, "the number of output channels") * groups
    check_operands(x, kernel, bias, groups, channels, maps)
    if window.rank == 1:
        x, kernel, window = unsqueeze(x, [3]), unsqueeze(kernel, [3]), window.with_trailing_axis()
        return squeeze(deconvolution(x, kernel, bias, window, groups, [*pre, 0], [*post, 0]), [3])
    if x.net.target.has(faults.STRIDE_WITH_DILATION):
        kernel, window = undilated_if_strided(kernel, window)
    for size in x.shape[2:]:
        x.net.require_at_least(size, 1, "TensorRT cannot deconvolve an empty axis")
    full = uncropped_sizes(x.shape[2:], window)
    for size, start, end in zip(full, pre, post, strict=True):
        x.net.require_at_least(size - start - end, 1, "the pads leave no output")

    def in_layer(amounts: Sequence[Size]) -> tuple[int, ...]:
        """The layer crops only fixed amounts, and only what lies inside the kernel's reach."""
        return tuple(
            n if isinstance(n, int) and 0 <= n < extent else 0
            for n, extent in zip(amounts, window.extents, strict=True)
        )

    window = replace(window, pre=in_layer(pre), post=in_layer(post))
    before = [0, 0, *(done - wanted for done, wanted in zip(window.pre, pre, strict=True))]
    after = [0, 0, *(done - wanted for done, wanted in zip(window.post, post, strict=True))]
    sizes = (n - b - a for n, b, a in zip(full, window.pre, window.post, strict=True))
    shape = (x.shape[0], maps, *sizes)
    extends = any(dims.bounds(amount)[1] > 0 for amount in (*before, *after))
    x = with_static_axis(x, 1, channels)
    early_bias = None if extends else bias
    y = choose_form(x, window, groups, shape)(x, kernel, early_bias, window, groups, shape)
    y = pad(y, before, after)
    return y + along(bias, 1, y.rank) if extends and bias is not None else y
