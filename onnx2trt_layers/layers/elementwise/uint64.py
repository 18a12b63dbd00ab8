"""The operations in which uint64 differs from the int64 that carries its bits."""

from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.network import Value, dtypes

_TOP_BIT = -(2**63)


def binary(op: str, x: Value, y: Value) -> Value:
    """A comparison, a minimum, a maximum or a division."""
    if op in ("DIV", "FLOOR_DIV"):
        return _divide(x, y)
    if op in ("MIN", "MAX"):
        return select(x < y, x, y) if op == "MIN" else select(x < y, y, x)
    a, b = signed_order(x), signed_order(y)
    return a < b if op == "LESS" else a > b


def signed_order(x: Value) -> Value:
    """int64 values that are ordered as `x` is; `unsigned_order` undoes it."""
    return _flip_top_bit(_signed(x))


def unsigned_order(x: Value) -> Value:
    return reinterpret(_flip_top_bit(x), dtypes.UINT64)


def to_float(x: Value) -> Value:
    bits = _signed(x)
    large = bits < 0
    doubled = reinterpret(_halved(bits), dtypes.FLOAT32) * 2
    return select(large, doubled, reinterpret(bits, dtypes.FLOAT32))


def from_float(x: Value) -> Value:
    return reinterpret(select(x < 2.0**63, x, x - 2.0**64), dtypes.UINT64)


def _signed(x: Value) -> Value:
    return reinterpret(x, dtypes.INT64)


def _flip_top_bit(bits: Value) -> Value:
    """Without overflow, which a compiler may assume away when it simplifies a comparison."""
    return select(bits < 0, bits - _TOP_BIT, bits + _TOP_BIT)


def _halved(bits: Value) -> Value:
    half = bits // 2
    return select(bits < 0, half - _TOP_BIT, half)


def _divide(x: Value, y: Value) -> Value:
    """Twice the quotient of half of `x`, which fits int64, is at most 1 too small."""
    divisor = _signed(y)
    estimate = select(divisor < 0, 0, _halved(_signed(x)) / divisor * 2)
    quotient = reinterpret(estimate, dtypes.UINT64)
    return select(x - quotient * y < y, quotient, quotient + 1)
