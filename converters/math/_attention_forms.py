"""Keeps spelled-out 16-bit attention in the form that TensorRT fuses best.

PyTorch scales both queries and keys. Beside a mask, TensorRT gives the keys' factor kernels of its
own, so it is moved to the queries.
"""

from dataclasses import dataclass

from onnx2trt_layers.network import Value, dtypes


@dataclass(frozen=True)
class _Shrunk:
    """The origin of `source` [batch, heads, rows, columns] times a number below 1."""

    source: Value
    factor: float


def product(x: Value, number: Value) -> Value:
    """`x * number`, left open for `with_one_factor` if it may scale attention."""
    is_heads = x.rank == 4 and x.array is None and x.dtype in dtypes.HALVES
    if is_heads and number.array is not None and number.size == 1 and number.rank <= 4:
        factor = float(number.array.item())
        if number.dtype == x.dtype and 1 / 8 <= factor < 1:  # With less, queries may underflow.
            _ = x.tensor  # Added now, or a long chain would be added by deep recursion.
            return x.net.defer(x.dtype, x.shape, lambda: x * number, _Shrunk(x, factor))
    return x * number


def with_one_factor(a: Value, b: Value) -> tuple[Value, Value]:
    """Operands that have the same matrix product."""
    if isinstance(a.origin, _Shrunk) and isinstance(b.origin, _Shrunk):
        return a.origin.source * (a.origin.factor * b.origin.factor), b.origin.source
    return a, b


def hides_nothing(mask: Value, scores: Value) -> bool:
    """Whether `mask` is a constant attention mask of zeros, which would still be read."""
    if not (mask.rank == scores.rank == 4 and mask.dtype == scores.dtype in dtypes.HALVES):
        return False
    fits = all(size in (1, full) for size, full in zip(mask.shape, scores.shape, strict=True))
    return fits and mask.shape[-1] != 1 and mask.is_all(0)
