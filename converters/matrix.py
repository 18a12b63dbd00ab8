"""Matrix products."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dtypes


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
    if b.rank != 2 or a.rank < (2 if transA else 1):
        raise Invalid(f"A and B must be matrices, but have ranks {a.rank} and {b.rank}")
    a, b = (
        layers.transpose(m, [*range(m.rank - 2), m.rank - 1, m.rank - 2]) if flag else m
        for m, flag in ((a, transA), (b, transB))
    )
    terms = [(layers.matmul(a, b), alpha), *([] if c is None or beta == 0 else [(c, beta)])]
    fractional = dtypes.is_integer(a.dtype) and any(factor % 1 for _, factor in terms)
    dtype = dtypes.FLOAT32 if fractional else a.dtype
    product, *bias = (
        layers.cast(term, dtype) if factor == 1 else layers.cast(term, dtype) * factor
        for term, factor in terms
    )
    return layers.cast(sum(bias, product), a.dtype)
