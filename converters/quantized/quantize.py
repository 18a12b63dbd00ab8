"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from dataclasses import replace

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dtypes
from onnx2trt_layers.quantization.levels import Levels, Scaled, levels_of
from onnx2trt_layers.quantization.rounding import quantize, quantize_dynamically

from ._blocks import blockwise, dequantize_blocks
from ._scales import MICROSOFT, check_scale, spread, uniform, zero_or_default

_COMPUTED_FLOATS = (dtypes.FLOAT32, *dtypes.HALVES)


@converter("QuantizeLinear", since=10)
@converter("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    net: Network,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtypes.UINT8 if zero_point is None else zero_point.dtype
    dtype = element_type(output_dtype, "output_dtype") if output_dtype else dtype
    prunable = dtypes.is_integer(dtype)  # In a float, 0 / 0 would stay NaN.
    check_scale("the scale", scale, prunable=prunable, of=x)
    usual = scale.dtype if x.array is None else dtypes.FLOAT32  # Weights get onnxruntime's levels.
    divided_in = element_type(precision, "precision") if precision else usual
    scale = layers.cast(scale, divided_in if divided_in in _COMPUTED_FLOATS else dtypes.FLOAT32)

    def apply(x: Value, scale: Value, zero: Value) -> Value:
        x, scale = _saturated_if_pruned(x, scale) if prunable else (x, scale)
        return quantize(x, scale, zero, dtype, saturate=bool(saturate))

    zero = zero_or_default("the zero point", x, zero_point, dtype)
    if _is_blocked(scale, zero, block_size):
        return blockwise(apply, x, scale, zero, axis, block_size)
    return apply(x, *_spread_both(x, scale, zero, axis))


@converter("DequantizeLinear", since=10)
@converter("DequantizeLinear", domain=MICROSOFT)
@converter("DequantizeLinear", domain="trt")
def dequantize_linear(
    net: Network,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = scale.dtype if scale.dtype in _COMPUTED_FLOATS else dtypes.FLOAT32
    dtype = element_type(output_dtype, "output_dtype") if output_dtype else dtype
    check_scale("the scale", scale, prunable=True, of=x)

    scale = layers.cast(scale, dtypes.FLOAT32)
    zero = zero_or_default("the zero point", x, zero_point, x.dtype)
    if _is_blocked(scale, zero, block_size):
        return dequantize_blocks(x, scale, zero, axis, block_size, dtype)
    scale, zero = _spread_both(x, scale, zero, axis)
    return _zeroed_if_pruned(Scaled(levels_of(x, zero), scale)).real(dtype)


def _saturated_if_pruned(x: Value, scale: Value) -> tuple[Value, Value]:
    """As in onnxruntime, a zero scale gives the highest code above 0, and else the lowest."""
    if scale.array is not None and scale.array.all():
        return x, scale
    x, is_pruned = layers.cast(x, scale.dtype), layers.equal(scale, 0)
    infinity = x.net.constant(np.inf, x.dtype)
    x = layers.select(is_pruned, layers.select(x > 0, infinity, -infinity), x)
    return x, layers.select(is_pruned, 1, scale)


def _zeroed_if_pruned(x: Scaled) -> Scaled:
    """The same weights with no scale of zero, which would keep them from TensorRT's INT8 layers."""
    if x.levels.value.array is None or x.scale.array is None or x.scale.array.all():
        return x
    is_pruned = layers.equal(x.scale, 0)
    levels = replace(x.levels, value=layers.select(is_pruned, 0, x.levels.value), source=None)
    return Scaled(levels, layers.select(is_pruned, np.abs(x.scale.array).max() or 1, x.scale))


def _is_blocked(scale: Value, zero: Value, block_size: int) -> bool:
    if block_size < 0:
        raise Invalid(f"block_size {block_size} is negative")
    return bool(block_size) and (scale.size != 1 or zero.size != 1)


def _spread_both(x: Value, scale: Value, zero: Value, axis: int) -> tuple[Value, Value]:
    axis = 0 if x.rank == 1 else axis
    return spread("the scale", scale, x, axis), uniform(spread("the zero point", zero, x, axis))


@converter("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(net: Network, x: Value) -> tuple[Value, Value, Value]:
    scaled = quantize_dynamically(layers.cast(x, dtypes.FLOAT32))
    zero_point = Levels(scaled.levels.zero, net.constant(0, dtypes.FLOAT32), dtypes.UINT8)
    return scaled.levels.quantized(), scaled.scale, zero_point.quantized()
