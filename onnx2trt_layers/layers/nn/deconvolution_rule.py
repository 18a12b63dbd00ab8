"""Chooses the form of a deconvolution.

The speed limits come from `benchmarks/deconvolution.py`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from onnx2trt_layers.layers.networks import trial_build
from onnx2trt_layers.layers.nn.convolution_layer import add_filter_layer
from onnx2trt_layers.layers.nn.subpixel import (
    subpixel_convolution,
    subpixel_products,
    why_not_products,
)
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes
from onnx2trt_layers.network.choices import Form
from onnx2trt_layers.target import faults
from onnx2trt_layers.target.faults.entry import Fault

#: Below this many output elements the time is that of launching kernels, whichever they are.
_SMALL_OUTPUT = 2**14
#: With this many maps and output elements, the layer can fill the tensor cores.
_WIDE, _LARGE_OUTPUT = 128, 2**20
_THIN = 8


DECONVOLUTION = "deconvolution"

Deconvolve: TypeAlias = Callable[[Value, Value, Value | None, Window, int, Sequence[Size]], Value]


def choose_form(x: Value, window: Window, groups: int, shape: Sequence[Size]) -> Deconvolve:
    net, fault = x.net, _fault(x, window, groups, shape)
    lacks_type = x.dtype == dtypes.BFLOAT16 and not net.target.has(_bfloat16_layer)
    is_slower = _convolution_is_faster(x, window, shape)
    forms: tuple[Form[Deconvolve], ...] = (
        Form(
            "layer",
            partial(add_filter_layer, "deconvolution_nd"),
            unfit="this TensorRT has no bfloat16 deconvolution layer" if lacks_type else None,
            avoided=fault.warning if fault else "the layer is slower" if is_slower else None,
        ),
        Form("products", subpixel_products, unfit=why_not_products(x, window, groups)),
        Form("convolution", subpixel_convolution),
    )
    if net.attempt.forced_form(DECONVOLUTION, net.label) == "layer":
        if lacks_type:
            net.remark("This TensorRT has no bfloat16 deconvolution, so another form is used.")
        elif fault:
            net.note(f"Check the engine on its GPU: {fault.warning}.")
    safe = [form.name for form in forms if not (fault and form.name == "layer")]
    return net.choose(DECONVOLUTION, *forms, tunable=safe)


def _fault(x: Value, window: Window, groups: int, shape: Sequence[Size]) -> Fault | None:
    strided = (n for n, stride in zip(x.shape[2:], window.strides, strict=True) if stride > 1)
    axes = zip(x.shape[2:], window.extents, window.strides, strict=True)
    shortest = (max(dims.bounds(size)[0], 1) for size in shape[2:])
    is_short = any(map(operator.lt, shortest, window.strides))
    risks = {
        faults.GROUPED_DECONVOLUTION: groups > 1,
        faults.DECONVOLUTION_3D: window.rank == 3,
        faults.STRIDED_UNIT_AXIS: is_short or any(dims.bounds(size)[0] < 2 for size in strided),
        faults.DECONVOLUTION_GAPS: any(n != 1 and extent < stride for n, extent, stride in axes),
    }
    return x.net.target.first_fault(risks)


def _convolution_is_faster(x: Value, window: Window, shape: Sequence[Size]) -> bool:
    elements, maps = dims.bounds(dims.product(shape))[1], dims.bounds(shape[1])[0]
    if elements < _SMALL_OUTPUT:
        return False
    if max(window.strides) == 1:
        is_thin = maps <= _THIN  # It then takes several pixels at once.
        return is_thin or dims.product(x.shape[2:]) == 1
    has_one_axis = x.shape[3] == 1
    if has_one_axis and not isinstance(x.shape[2], int):
        return maps < _WIDE // 8
    if maps < _WIDE or elements < _LARGE_OUTPUT:
        return True
    overlaps = any(k > s for k, s in zip(window.kernel, window.strides, strict=True))
    return not has_one_axis and (overlaps or x.dtype not in dtypes.HALVES)


@trial_build
def _bfloat16_layer(net: Network) -> Value:
    x = net.add_input("x", dtypes.BFLOAT16, (1, 1, 2, 2))
    window = Window((2, 2), (2, 2), (1, 1), (0, 0), (0, 0))
    kernel = net.constant([[[[1, 2], [3, 4]]]], dtypes.BFLOAT16)
    return add_filter_layer("deconvolution_nd", x, kernel, None, window, 1, (1, 1, 4, 4))
