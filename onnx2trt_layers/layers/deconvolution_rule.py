"""Chooses between the deconvolution layer and a convolution with a shuffle.

The speed limits come from `benchmarks/deconvolution.py`.
"""

from collections.abc import Sequence

from onnx2trt_layers.layers.convolution import add_filter_layer
from onnx2trt_layers.layers.windows import Window
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes
from onnx2trt_layers.network.builder import can_build

#: Below this many output elements the time is that of launching kernels, whichever they are.
_SMALL_OUTPUT = 2**14
#: With this many maps and output elements, the layer can fill the tensor cores.
_WIDE, _LARGE_OUTPUT = 128, 2**20


def uses_layer(x: Value, window: Window, groups: int, shape: Sequence[Size]) -> bool:
    net, choice = x.net, x.net.settings.deconvolution
    if choice == "convolution":
        return False
    if x.dtype == dtypes.BFLOAT16 and not can_build(net.trt, _bfloat16_trial):
        if choice == "layer":
            net.note("This TensorRT has no bfloat16 deconvolution layer, so a convolution is used.")
        return False
    risk = _risk(x, window, groups)
    if choice == "layer" and risk:
        net.note(
            f"TensorRT-RTX's deconvolution layer can fail or be wrong {risk}: "
            "check the engine on its GPU."
        )
    return choice == "layer" or not (risk or _convolution_is_faster(x, window, shape))


def _risk(x: Value, window: Window, groups: int) -> str | None:
    """Where the layer builds, yet on the GPU finds no kernel, crashes, or gives wrong values."""
    if groups > 1:
        return "with groups"
    if window.rank == 3:
        return "in three dimensions"
    strided = (n for n, stride in zip(x.shape[2:], window.strides, strict=True) if stride > 1)
    if any(dims.bounds(size)[0] < 2 for size in strided):
        return "with a stride on an axis of size 1"
    return None


def _convolution_is_faster(x: Value, window: Window, shape: Sequence[Size]) -> bool:
    elements, maps = dims.bounds(dims.product(shape))[1], dims.bounds(shape[1])[0]
    if elements < _SMALL_OUTPUT:
        return False
    if max(window.strides) == 1:
        return dims.product(x.shape[2:]) == 1
    has_one_axis = x.shape[3] == 1
    if has_one_axis and not isinstance(x.shape[2], int):
        return maps < _WIDE // 8
    if maps < _WIDE or elements < _LARGE_OUTPUT:
        return True
    overlaps = any(k > s for k, s in zip(window.kernel, window.strides, strict=True))
    return not has_one_axis and (overlaps or x.dtype not in dtypes.HALVES)


def _bfloat16_trial(net: Network) -> Value:
    x = net.add_input("x", dtypes.BFLOAT16, (1, 1, 2, 2))
    window = Window((2, 2), (2, 2), (1, 1), (0, 0), (0, 0))
    kernel = net.constant([[[[1, 2], [3, 4]]]], dtypes.BFLOAT16)
    return add_filter_layer("deconvolution_nd", x, kernel, None, window, 1, (1, 1, 4, 4))
