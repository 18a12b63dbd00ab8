"""Float operators whose operands may come from DequantizeLinear.

They work on the operands' levels where that gives the same values, and else are the plain ones.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import NodeInfo, Sizes
from onnx2trt_layers.lowering.registry import in_place_of
from onnx2trt_layers.network import Network, Value
from onnx2trt_layers.quantization.forms import float_product
from onnx2trt_layers.quantization.levels import on_levels, on_levels_with_fill
from onnx2trt_layers.quantization.products import Convolution, Deconvolution, MatrixProduct
from onnx2trt_layers.quantization.tables import gather_rows

from ..math import matrix
from ..math._matrices import gemm_operands, gemm_sum
from ..nn import convolution, pooling
from ..nn.resize import resize as plain_resize
from ..nn.spelled_out_attention import product_in_attention
from ..tensor.gather import gather as plain_gather
from ..tensor.pad import pad as plain_pad


@in_place_of(convolution.conv)
def conv(net: Network, x: Value, weights: Value, bias: Value | None, **attributes: Any) -> Value:
    plain = partial(convolution.conv, net, **attributes)
    return float_product(Convolution(plain, attributes["group"]), x, weights, bias)


@in_place_of(convolution.conv_transpose)
def conv_transpose(
    net: Network, x: Value, weights: Value, bias: Value | None, **attributes: Any
) -> Value:
    plain = partial(convolution.conv_transpose, net, **attributes)
    return float_product(Deconvolution(plain, attributes["group"]), x, weights, bias)


@in_place_of(matrix.matmul)
def matmul(net: Network, a: Value, b: Value) -> Value:
    return product_in_attention(a, b, partial(float_product, MatrixProduct()))


@in_place_of(matrix.gemm)
def gemm(
    net: Network,
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    product = float_product(MatrixProduct(), *gemm_operands(a, b, transA, transB))
    return gemm_sum(product, c, alpha, beta)


@in_place_of(plain_gather)
def gather(net: Network, data: Value, indices: Value, *, axis: int) -> Value:
    return gather_rows(data, indices, axis)


@in_place_of(plain_pad)
def pad(
    net: Network, data: Value, pads: Sizes, value: Value | None, axes: Sizes | None, *, mode: str
) -> Value:
    def padded(x: Value, fill: Value | None = None) -> Value:
        return plain_pad(net, x, pads, fill, axes, mode=mode)

    if mode != "constant":
        return on_levels(data, padded)
    fill = None if value is None or value.size == 0 else layers.cast(value, data.dtype)
    return on_levels_with_fill(data, padded, fill)


@in_place_of(pooling.max_pool)
def max_pool(net: Network, x: Value, *, node: NodeInfo, **attributes: Any) -> Any:
    plain: Callable[[Value], Any] = partial(pooling.max_pool, net, node=node, **attributes)
    return plain(x) if node.wants(1) else on_levels(x, plain)


@in_place_of(plain_resize)
def resize(net: Network, x: Value, *others: Any, **attributes: Any) -> Value:
    def resized(image: Value) -> Value:
        return plain_resize(net, image, *others, **attributes)

    extrapolates = attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    only_picks = attributes["mode"] == "nearest" and not extrapolates
    return on_levels(x, resized) if only_picks else resized(x)
