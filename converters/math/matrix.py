"""Matrix products."""

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value

from ._matrices import gemm_operands, gemm_sum


@converter("MatMul")
def matmul(net: Network, a: Value, b: Value) -> Value:
    return layers.matmul(a, b)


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
    return gemm_sum(layers.matmul(*gemm_operands(a, b, transA, transB)), c, alpha, beta)
