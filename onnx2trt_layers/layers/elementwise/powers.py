"""Powers. A GPU's own are approximate, so whole exponents become products where that matters."""

from onnx2trt_layers.layers.elementwise.cast import cast, real, widened
from onnx2trt_layers.layers.elementwise.operations import binary, equal, unary
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.movement.broadcasting import broadcast_shape
from onnx2trt_layers.layers.movement.slice import expand
from onnx2trt_layers.network import Value, dtypes

#: Past 63, only the powers of -1, 0 and 1 fit any integer type.
_EXPONENT_BITS = 6
_POWER_ERROR = 2.0**-20


def power(base: Value, exponent: Value) -> Value:
    """The operands may differ in type; the result has that of `base`."""
    shape = broadcast_shape(base.net, base.shape, exponent.shape)
    if exponent.array is not None and exponent.size == 1:
        number = dtypes.convert(exponent.array, dtypes.FLOAT64).item()
        if (simple := _fixed_power(base, number)) is not None:
            return expand(simple, shape)
    if dtypes.is_float(base.dtype):
        wide = base if exponent.dtype == base.dtype else widened(base)
        return cast(binary("POW", wide, cast(exponent, wide.dtype)), base.dtype)
    whole = _integer_power(base, cast(exponent, dtypes.INT64))
    if dtypes.is_integer(exponent.dtype):
        return whole
    return select(equal(unary("FLOOR", exponent), exponent), whole, _root(base, exponent))


def _fixed_power(base: Value, exponent: float) -> Value | None:
    floating = dtypes.is_float(base.dtype)
    if exponent.is_integer() and 1 <= exponent <= (4 if floating else 2**31):
        return _multiplied(base, int(exponent))
    if floating and exponent in (0.5, -0.5, -1):
        root = base if exponent == -1 else unary("SQRT", base)
        return root if exponent > 0 else unary("RECIP", root)
    return None


def _multiplied(base: Value, times: int) -> Value:
    if times == 1:
        return base
    half = _multiplied(base, times // 2)
    return half * half * base if times % 2 else half * half


def _integer_power(base: Value, exponent: Value) -> Value:
    """By squaring. Negative exponents give 0, as a truncating division would, but for 1 and -1."""
    limit = 2**_EXPONENT_BITS
    left = unary("ABS", exponent)
    left = select(left < limit, left, limit - 2 + (left - left // 2 * 2))
    result, square = base.net.constant(1, base.dtype), base
    for bit in range(_EXPONENT_BITS):
        square = square * square if bit else square
        half = left // 2
        result, left = select(equal(left, half * 2), result, result * square), half
    return select((exponent < 0) & ~equal(unary("ABS", base), 1), 0, result)


def _root(base: Value, exponent: Value) -> Value:
    """A fractional power of an integer. 9 ** 0.5 may come out just under 3, and must not be 2."""
    approximate = binary("POW", real(base), cast(exponent, dtypes.FLOAT64))
    nearest = unary("ROUND", approximate)
    is_whole = unary("ABS", approximate - nearest) < nearest * _POWER_ERROR
    return cast(select(is_whole, nearest, approximate), base.dtype)
