"""Matrix products."""

from onnx2trt_layers import layers
from onnx2trt_layers.layers.quantized import float_product
from onnx2trt_layers.layers.quantized_products import MatrixProduct
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dtypes

from ._attention_forms import with_one_factor
from ._matrices import check_addend, gemm_operands


@converter("MatMul")
def matmul(net: Network, a: Value, b: Value) -> Value:
    return float_product(MatrixProduct(), *with_one_factor(a, b))


@converter("Gemm")
def gemm(
    net: Network,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    a, b = gemm_operands(a, b, transA, transB)
    terms = [(float_product(MatrixProduct(), a, b), alpha)]
    if c is not None and beta != 0:
        check_addend(c, terms[0][0].shape)
        terms.append((c, beta))
    fractional = dtypes.is_integer(a.dtype) and any(factor % 1 for _, factor in terms)
    dtype = dtypes.FLOAT32 if fractional else a.dtype
    product, *bias = (
        layers.cast(term, dtype) if factor == 1 else layers.cast(term, dtype) * factor
        for term, factor in terms
    )
    return layers.cast(sum(bias, product), a.dtype)
