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
#: With this many maps a 16-bit layer fills the tensor cores, unless its windows overlap.
_WIDE = 128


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
    if dims.bounds(dims.product(shape))[1] < _SMALL_OUTPUT:
        return False
    if max(window.strides) == 1:
        return dims.product(x.shape[2:]) == 1
    overlaps = any(k > s for k, s in zip(window.kernel, window.strides, strict=True))
    is_dynamic = not isinstance(x.shape[2], int)
    if x.shape[3] == 1 and (x.dtype in dtypes.HALVES or is_dynamic):  # One axis: only if thin.
        return dims.bounds(shape[1])[0] < _WIDE // 8
    return x.dtype not in dtypes.HALVES or overlaps or dims.bounds(shape[1])[0] < _WIDE


def _bfloat16_trial(net: Network) -> Value:
    x = net.add_input("x", dtypes.BFLOAT16, (1, 1, 2, 2))
    window = Window((2, 2), (2, 2), (1, 1), (0, 0), (0, 0))
    kernel = net.constant([[[[1, 2], [3, 4]]]], dtypes.BFLOAT16)
    return add_filter_layer("deconvolution_nd", x, kernel, None, window, 1, (1, 1, 4, 4))
