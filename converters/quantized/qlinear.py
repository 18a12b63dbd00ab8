"""onnxruntime's QLinear operators that are not products: dequantize, compute, quantize."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value, dims, dtypes
from onnx2trt_layers.quantization.levels import Scaled
from onnx2trt_layers.quantization.rounding import round_to_levels

from ..nn.pooling import average_pool
from ..nn.softmax import softmax
from ._scales import (
    MICROSOFT,
    from_channels_first,
    quantize_output,
    read_output,
    read_scaled,
    to_channels_first,
)


def _real(name: str, x: Value, scale: Value, zero: Value | None) -> Value:
    return read_scaled(name, x, scale, zero).real()


@converter("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    net: Network,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    c_scale: Value,
    c_zero_point: Value | None = None,
    *,
    node: NodeInfo,
) -> Value:
    x, y = read_scaled("A", a, a_scale, a_zero_point), read_scaled("B", b, b_scale, b_zero_point)
    scale, zero, dtype = read_output(c_scale, c_zero_point, a.dtype)
    if node.op == "QLinearAdd":
        steps = x.levels.value * (x.scale / scale) + y.levels.value * (y.scale / scale)
    else:
        steps = x.levels.value * y.levels.value * (x.scale * y.scale / scale)
    return round_to_levels(steps, zero, dtype).quantized()


@converter("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    net: Network,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
) -> Value:
    y = layers.activation("SIGMOID", _real("the input", x, x_scale, x_zero_point))
    return quantize_output(y, y_scale, y_zero_point, x.dtype)


@converter("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    net: Network,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = layers.activation("LEAKY_RELU", _real("the input", x, x_scale, x_zero_point), alpha=alpha)
    return quantize_output(y, y_scale, y_zero_point, x.dtype)


@converter("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    net: Network,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    real = _real("the input", x, x_scale, x_zero_point)
    y = softmax(net, real, axis=axis, node=NodeInfo("Softmax", opset, (True,)))
    return quantize_output(y, y_scale, y_zero_point, x.dtype)


@converter("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    net: Network,
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    z_scale: Value,
    z_zero_point: Value,
) -> Value:
    z = layers.select(
        condition, _real("X", x, x_scale, x_zero_point), _real("Y", y, y_scale, y_zero_point)
    )
    return quantize_output(z, z_scale, z_zero_point, x.dtype)


@converter("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(
    net: Network, y_scale: Value, y_zero_point: Value, *inputs: Value, axis: int
) -> Value:
    if not inputs or len(inputs) % 3:
        raise Invalid("each tensor to join must come with a scale and a zero point")
    parts = [_real(f"tensor {i // 3 + 1}", *inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return quantize_output(layers.concat(parts, axis), y_scale, y_zero_point, inputs[0].dtype)


@converter("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    net: Network,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    y = average_pool(
        net,
        _real("the input", to_channels_first(x, channels_last), x_scale, x_zero_point),
        auto_pad=auto_pad,
        kernel_shape=kernel_shape,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return from_channels_first(quantize_output(y, y_scale, y_zero_point, x.dtype), channels_last)


@converter("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    net: Network,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    *,
    channels_last: int = 0,
) -> Value:
    scaled = read_scaled("the input", to_channels_first(x, channels_last), x_scale, x_zero_point)
    y = _mean(scaled, list(range(2, x.rank)), y_scale, y_zero_point, keep=True)
    return from_channels_first(y, channels_last)


@converter("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    net: Network,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axes: list[int],
    keepdims: int,
) -> Value:
    scaled = read_scaled("the input", x, x_scale, x_zero_point)
    return _mean(scaled, axes or list(range(x.rank)), y_scale, y_zero_point, keep=bool(keepdims))


def _mean(x: Scaled, axes: list[int], scale: Value, zero: Value | None, *, keep: bool) -> Value:
    """Sums the levels, and leaves the division to the multiplier, as onnxruntime does."""
    levels = x.levels.value
    count = dims.product(levels.shape[levels.axis(axis)] for axis in axes)
    scale, zero, dtype = read_output(scale, zero, x.levels.dtype)
    multiplier = x.scale / (scale * levels.net.constant(count, dtypes.FLOAT32))
    total = layers.reduce("SUM", levels, axes, keep=keep)
    return round_to_levels(total * multiplier, zero, dtype).quantized()
