"""Det, by Gaussian elimination with partial pivoting, one unrolled step for each column."""

import math

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dims, dtypes

#: Each column adds some twenty layers, and build time grows faster than their number.
MAX_ORDER = 32


@converter("Det", since=11)
def determinant(net: Network, x: Value) -> Value:
    if x.rank < 2:
        raise Invalid(f"the input must hold matrices, but has rank {x.rank}")
    order, batch = x.static(-1, "the size of the matrices"), x.shape[:-2]
    net.require(dims.equal(x.shape[-2], order), f"the matrices of {x} are not square")
    if order > MAX_ORDER:
        raise Unsupported(
            f"the matrices have {order} rows, and up to {MAX_ORDER} are supported",
            hint="Compute the determinant outside the model",
        )
    if order == 0:
        return layers.full(net, batch, 1, x.dtype)
    rest = layers.reshape(layers.cast(x, dtypes.FLOAT32), [dims.product(batch), order, order])
    factors = []
    for size in range(order, 1, -1):
        factor, rest = _eliminate_first_column(rest, size)
        factors.append(factor)
    return layers.cast(layers.reshape(math.prod(factors, start=rest), batch), x.dtype)


def _eliminate_first_column(x: Value, size: int) -> tuple[Value, Value]:
    """A factor, and the smaller matrices whose determinants it turns into those of `x`."""
    rows = layers.along(layers.arange(x.net, size, dtypes.INT32), 1, 3)
    magnitudes = layers.unary("ABS", layers.narrow(x, 2, 0, 1))
    smaller = magnitudes < layers.reduce("MAX", magnitudes, [1], keep=True)
    best = layers.reduce("MIN", layers.select(smaller, size, rows), [1], keep=True)
    is_pivot = layers.equal(rows, best)
    pivot_row = layers.reduce("SUM", layers.select(is_pivot, x, 0), [1], keep=True)
    others = layers.narrow(layers.select(is_pivot, layers.narrow(x, 1, 0, 1), x), 1, 1, size - 1)
    pivot = layers.narrow(pivot_row, 2, 0, 1)
    ratios = layers.narrow(others, 2, 0, 1) / layers.select(layers.equal(pivot, 0), 1, pivot)
    rest = layers.narrow(others - ratios * pivot_row, 2, 1, size - 1)
    return layers.select(layers.equal(best, 0), pivot, -pivot), rest
