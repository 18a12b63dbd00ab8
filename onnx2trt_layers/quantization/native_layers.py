"""TensorRT's own quantize and dequantize layers, which know only symmetric, positive scales."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.indexing.gather import gather
from onnx2trt_layers.layers.movement.shuffle import reshape
from onnx2trt_layers.layers.networks import trial_build
from onnx2trt_layers.layers.nn.convolution_forms import Compact
from onnx2trt_layers.layers.nn.convolution_layer import convolution_layer
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.network import Array, DType, Network, Size, Value, dtypes
from onnx2trt_layers.network.choices import Form
from onnx2trt_layers.network.dtypes import FLOAT32

#: Smaller constants stay float32: the kernel that widens them would outweigh what it saves.
MIN_COMPACT_ELEMENTS = 2**16

INT4: DType = np.dtype(ml_dtypes.int4)
FP8: DType = np.dtype(ml_dtypes.float8_e4m3fn)


#: The choice between these layers and whole numbers in floats.
QUANTIZATION = "quantization"
NO_INT8_CONVOLUTIONS = "this TensorRT cannot build INT8 convolutions"


def choose_native(net: Network, unfit: str | None, avoided: str | None = None) -> bool:
    return net.choose(QUANTIZATION, Form("native", True, unfit, avoided), Form("exact", False))


def why_no_int8_layers(net: Network) -> str | None:
    return None if net.target.has(int8_convolution) else NO_INT8_CONVOLUTIONS


def quantize_layer(x: Value, scale: Value, dtype: DType = dtypes.INT8) -> Any:
    """Gives the tensor of `x / scale`. It is no `Value`, since those carry `dtype` in 32 bits."""
    return x.net.output_of(x.net.layer("quantize", x, scale, dtypes.to_tensorrt(x.net.trt, dtype)))


def dequantize_layer(
    tensor: Any, scale: Value, shape: Sequence[Size], axis: int | None = None
) -> Value:
    """Gives the type of `scale`. An `axis` is that of the channels or blocks that it varies by."""
    net, along = scale.net, {} if axis is None else {"axis": axis}
    to = dtypes.to_tensorrt(net.trt, scale.dtype)
    return net.add("dequantize", tensor, scale, to, dtype=scale.dtype, shape=shape, **along)


def dequantized_constant(levels: Array, scale: Value, stored: DType = dtypes.INT8) -> Value:
    """Stores `levels` in a narrow type. `scale` broadcasts to them, and may vary along one axis."""
    tensor = scale.net.stored_constant(dtypes.convert(levels, stored))
    varying = [axis for axis, size in enumerate(scale.shape) if size != 1]
    flat = reshape(scale, [scale.size] if varying else [])
    return dequantize_layer(tensor, flat, levels.shape, *varying[:1])


def compact_constant(levels: Value, zero: Array) -> Value:
    """A float32 constant that the plan holds in 4 or 8 bits, if it or it plus `zero` fits them."""
    net, array = levels.net, levels.constant("the weights")
    if array.size < MIN_COMPACT_ELEMENTS or np.any(array != np.rint(array)):
        return levels
    for stored in (INT4, dtypes.INT8) if array.shape[-1] % 2 == 0 else (dtypes.INT8,):
        low, high = dtypes.integer_range(stored)
        for shift in (np.zeros((), FLOAT32), zero, zero + low):
            shifted = array + shift
            if low <= shifted.min() and shifted.max() <= high:
                widen = partial(_widened, net, shifted, shift, stored)
                return net.defer(FLOAT32, array.shape, widen, Compact(array))
    return levels


def compact_floats(levels: Value, dtype: DType) -> Value:
    """A float32 constant of values of the narrow float `dtype`, which the plan holds as its codes.

    They are looked up in a table: TensorRT would widen a constant of that type as it builds.
    """
    net, array = levels.net, levels.constant("the weights")
    if array.size < MIN_COMPACT_ELEMENTS:
        return levels
    stored = INT4 if dtypes.bits(dtype) == 4 and array.shape[-1] % 2 == 0 else dtypes.INT8
    low, high = dtypes.integer_range(stored)

    def look_up() -> Value:
        codes = dtypes.convert(array, dtype).view(np.uint8).astype(np.int16) + low
        table = np.arange(high - low + 1, dtype=np.uint8).view(dtype).astype(FLOAT32)
        places = cast(_widened(net, codes, np.array(low, FLOAT32), stored), dtypes.INT32)
        return gather(net.constant(table), places, 0, in_range=True)

    return net.defer(FLOAT32, array.shape, look_up, Compact(array))


def _widened(net: Network, shifted: Array, shift: Array, stored: DType) -> Value:
    widened = dequantized_constant(shifted, net.constant(1, FLOAT32), stored)
    return widened - shift if shift.any() else widened


@trial_build
def int8_convolution(net: Network) -> Value:
    x, scale = net.add_input("x", FLOAT32, (1, 32, 8, 8)), net.constant(0.5, FLOAT32)
    x = dequantize_layer(quantize_layer(x, scale), scale, x.shape)
    kernel = dequantized_constant(np.ones((32, 32, 3, 3), np.int8), scale)
    return convolution_layer(x, kernel, None, Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1)))
