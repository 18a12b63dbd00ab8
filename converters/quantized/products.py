"""Convolutions and matrix products of quantized tensors."""

from dataclasses import replace
from functools import partial

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.nn.convolution import convolution
from onnx2trt_layers.layers.nn.convolution_layer import check_bias
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dtypes
from onnx2trt_layers.quantization.forms import integer_product, requantized, rescaled
from onnx2trt_layers.quantization.levels import Scaled
from onnx2trt_layers.quantization.products import Convolution, MatrixProduct
from onnx2trt_layers.quantization.rounding import quantize_dynamically

from .._windows import kernel_size, read_window
from ..math._matrices import check_addend, gemm_operands
from ._scales import (
    MICROSOFT,
    from_channels_first,
    read_levels,
    read_output,
    read_scaled,
    to_channels_first,
)

_ROWS, _COLUMNS = -2, -1


@converter("QLinearConv", since=10)
@converter("QLinearConv", domain=MICROSOFT)
def qlinear_conv(
    net: Network,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    w: Value,
    w_scale: Value,
    w_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    channels_last: int = 0,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    x = to_channels_first(x, channels_last)
    window = read_window(kernel_size(x, w, kernel_shape), strides, dilations, pads, auto_pad)
    if bias is not None:
        check_bias(_int32_bias(bias), w.shape[0])
    y = requantized(
        Convolution(partial(convolution, window=window, groups=group), group),
        read_scaled("the input", x, x_scale, x_zero_point),
        read_scaled("the weights", w, w_scale, w_zero_point, axis=0),
        bias,
        *read_output(y_scale, y_zero_point, dtypes.INT8),
    )
    return from_channels_first(y, channels_last)


@converter("ConvInteger", since=10)
def conv_integer(
    net: Network,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(kernel_size(x, w, kernel_shape), strides, dilations, pads, auto_pad)
    return integer_product(
        Convolution(partial(convolution, window=window, groups=group), group),
        read_levels("the input", x, x_zero_point),
        read_levels("the weights", w, w_zero_point, axis=0),
    )


@converter("MatMulInteger", since=10)
def matmul_integer(
    net: Network,
    a: Value,
    b: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
) -> Value:
    return integer_product(
        MatrixProduct(),
        read_levels("A", a, a_zero_point, _ROWS),
        read_levels("B", b, b_zero_point, _COLUMNS),
    )


@converter("QLinearMatMul", since=10)
def qlinear_matmul(
    net: Network,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    return requantized(
        MatrixProduct(),
        read_scaled("A", a, a_scale, a_zero_point, _ROWS),
        read_scaled("B", b, b_scale, b_zero_point, _COLUMNS),
        None,
        *read_output(y_scale, y_zero_point, y_zero_point.dtype),
    )


@converter("QGemm", domain=MICROSOFT)
def qgemm(
    net: Network,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = gemm_operands(a, b, transA, transB)
    if c is not None:
        check_addend(_int32_bias(c), (*a.shape[:-1], b.shape[1]))
    x = read_scaled("A", a, a_scale, a_zero_point)
    x = x if alpha == 1 else replace(x, scale=alpha * x.scale)
    weights = read_scaled("B", b, b_scale, b_zero_point, _COLUMNS)
    if y_scale is None:
        return rescaled(MatrixProduct(), x, weights, c)
    return requantized(MatrixProduct(), x, weights, c, *read_output(y_scale, y_zero_point, a.dtype))


@converter("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    net: Network,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    if a_scale.size != 1 and b_scale.size == 1 and a_scale.rank == 1:
        # onnxruntime's fusion cannot tell the two scales apart, and its kernel allows for that.
        a_scale, b_scale = b_scale, a_scale
    x = read_scaled("A", a, a_scale, a_zero_point, _ROWS)
    return layers.cast(_to_float(x, b, b_scale, b_zero_point, bias), a_scale.dtype)


@converter("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    net: Network,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    x = quantize_dynamically(layers.cast(a, dtypes.FLOAT32))
    return layers.cast(_to_float(x, b, b_scale, b_zero_point, bias), a.dtype)


def _to_float(x: Scaled, b: Value, scale: Value, zero: Value | None, bias: Value | None) -> Value:
    y = rescaled(MatrixProduct(), x, read_scaled("B", b, scale, zero, _COLUMNS), None)
    if bias is None:
        return y
    check_addend(bias, y.shape)
    return y + layers.cast(bias, y.dtype)


def _int32_bias(bias: Value) -> Value:
    if bias.dtype != dtypes.INT32:
        raise Invalid(f"the bias must be int32, not {bias.dtype.name}")
    return bias
