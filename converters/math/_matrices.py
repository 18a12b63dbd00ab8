"""What Gemm shares with its quantized form."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement.broadcasting import require_broadcast
from onnx2trt_layers.network import Shape, Value, dtypes


def gemm_operands(a: Value, b: Value, transpose_a: int, transpose_b: int) -> tuple[Value, Value]:
    if b.rank != 2 or a.rank < 1:
        raise Invalid(f"A and B must be matrices, but have ranks {a.rank} and {b.rank}")
    if transpose_a and a.rank > 1:
        a = layers.transpose(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    return a, layers.transpose(b, [1, 0]) if transpose_b else b


def check_addend(addend: Value, shape: Shape) -> None:
    """What is added to a product broadcasts to its shape, and never the other way."""
    reason = f"the bias {list(addend.shape)} does not broadcast to the product {list(shape)}"
    require_broadcast(addend.net, addend.shape, shape, reason)


def gemm_sum(product: Value, c: Value | None, alpha: float, beta: float) -> Value:
    """`alpha * product + beta * c`."""
    terms = [(product, alpha)]
    if c is not None and beta != 0:
        check_addend(c, product.shape)
        terms.append((c, beta))
    fractional = dtypes.is_integer(product.dtype) and any(factor % 1 for _, factor in terms)
    dtype = dtypes.FLOAT32 if fractional else product.dtype
    first, *others = (
        layers.cast(term, dtype) if factor == 1 else layers.cast(term, dtype) * factor
        for term, factor in terms
    )
    return layers.cast(sum(others, first), product.dtype)
