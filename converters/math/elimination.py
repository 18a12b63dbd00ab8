"""Det and Inverse, by Gaussian elimination with partial pivoting, unrolled column by column."""

import math
from contextlib import suppress

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, OverLimit
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dims, dtypes

#: Each column adds some twenty layers, and build time grows faster than their number.
MAX_ORDER = 32


@converter("Det", since=11)
def determinant(net: Network, x: Value) -> Value:
    rest, order = _square_matrices(x, "determinant")
    if order == 0:
        return layers.full(net, x.shape[:-2], 1, x.dtype)
    factors = []
    for size in range(order, 1, -1):
        factor, rest = _eliminate_first_column(rest, size)
        factors.append(factor)
    return layers.cast(layers.reshape(math.prod(factors, start=rest), x.shape[:-2]), x.dtype)


@converter("Inverse", domain="com.microsoft")
def inverse(net: Network, x: Value) -> Value:
    """Each step drops the column that it has cleared, so that only the inverse is left."""
    if x.array is not None:
        with suppress(np.linalg.LinAlgError):
            return net.constant(np.linalg.inv(x.array.astype(np.float64)), x.dtype)
    rest, order = _square_matrices(x, "inverse")
    rows = np.arange(order)[:, None]
    identity = layers.expand(net.constant(np.eye(order), dtypes.FLOAT32), rest.shape)
    rest = layers.concat([rest, identity], 2)
    for step in range(order):
        column = layers.narrow(rest, 2, 0, 1)
        unused = layers.select(net.constant(rows < step), -1, layers.unary("ABS", column))
        _, pivot_row, rest = _take_pivot(rest, unused, step)
        pivot_row /= layers.narrow(pivot_row, 2, 0, 1)
        cleared = rest - layers.narrow(rest, 2, 0, 1) * pivot_row
        rest = layers.select(net.constant(rows == step), pivot_row, cleared)
        rest = layers.narrow(rest, 2, 1, rest.shape[2] - 1)
    return layers.cast(layers.reshape(rest, x.shape), x.dtype)


def _square_matrices(x: Value, result: str) -> tuple[Value, int]:
    """As float32 with one batch axis, and their number of rows."""
    if x.rank < 2:
        raise Invalid(f"the input must hold matrices, but has rank {x.rank}")
    order = x.static(-1, "the size of the matrices")
    x.net.require(dims.equal(x.shape[-2], order), f"the matrices of {x} are not square")
    if order > MAX_ORDER:
        raise OverLimit(
            f"the matrices have {order} rows, and up to {MAX_ORDER} are supported",
            hint=f"Compute the {result} outside the model",
        )
    shape = [dims.product(x.shape[:-2]), order, order]
    return layers.reshape(layers.cast(x, dtypes.FLOAT32), shape), order


def _take_pivot(x: Value, magnitudes: Value, place: int) -> tuple[Value, Value, Value]:
    """The number and elements of the row of most magnitude, and `x` with row `place` put there."""
    size = x.shape[1]
    rows = layers.along(layers.arange(x.net, size, dtypes.INT32), 1, 3)
    smaller = magnitudes < layers.reduce("MAX", magnitudes, [1], keep=True)
    best = layers.reduce("MIN", layers.select(smaller, size, rows), [1], keep=True)
    is_pivot = layers.equal(rows, best)
    pivot_row = layers.reduce("SUM", layers.select(is_pivot, x, 0), [1], keep=True)
    return best, pivot_row, layers.select(is_pivot, layers.narrow(x, 1, place, 1), x)


def _eliminate_first_column(x: Value, size: int) -> tuple[Value, Value]:
    """A factor, and the smaller matrices whose determinants it turns into those of `x`."""
    best, pivot_row, x = _take_pivot(x, layers.unary("ABS", layers.narrow(x, 2, 0, 1)), 0)
    others, pivot = layers.narrow(x, 1, 1, size - 1), layers.narrow(pivot_row, 2, 0, 1)
    ratios = layers.narrow(others, 2, 0, 1) / layers.select(layers.equal(pivot, 0), 1, pivot)
    rest = layers.narrow(others - ratios * pivot_row, 2, 1, size - 1)
    return layers.select(layers.equal(best, 0), pivot, -pivot), rest
