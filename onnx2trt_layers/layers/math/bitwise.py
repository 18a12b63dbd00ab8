"""Operations on the bits of integers, from arithmetic: TensorRT has no layers for them."""

from collections.abc import Callable

import numpy as np

from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.indexing.gather import gather
from onnx2trt_layers.layers.math.float_bits import powers_of_two
from onnx2trt_layers.layers.math.reduce import reduce
from onnx2trt_layers.layers.movement.broadcasting import same_type
from onnx2trt_layers.layers.movement.shuffle import unsqueeze
from onnx2trt_layers.network import Array, Value, dtypes

_DIGIT_BITS = 4
_BASE = 1 << _DIGIT_BITS


def combine(function: Callable[[Array, Array], Array], a: Value, b: Value) -> Value:
    """Applies a NumPy bitwise function, by looking up each pair of hexadecimal digits."""
    a, b = same_type(a, b)
    net, carrier = a.net, dtypes.carrier(a.dtype)
    for x, mask in ((a, b), (b, a)):
        if function is np.bitwise_and and _is_low_bits(mask):
            return x - x // (mask + 1) * (mask + 1)
    places = net.constant([1 << n for n in range(0, dtypes.bits(a.dtype), _DIGIT_BITS)], carrier)

    def digits(x: Value) -> Value:
        leading = unsqueeze(reinterpret(x, carrier), [-1]) // places
        return leading - leading // _BASE * _BASE

    table = net.constant(function(*np.divmod(np.arange(_BASE * _BASE), _BASE)), carrier)
    combined = gather(table, digits(a) * _BASE + digits(b), 0, in_range=True)
    return cast(reduce("SUM", combined * places, [-1]), a.dtype)


def _is_low_bits(mask: Value) -> bool:
    """Whether AND with `mask` is the remainder of a division by `mask + 1`."""
    if mask.array is None or mask.size != 1:
        return False
    period = int(mask.array.item()) + 1
    fits = 0 < period <= dtypes.integer_range(mask.dtype)[1]
    return fits and period.bit_count() == 1


def invert(x: Value) -> Value:
    return (dtypes.integer_range(x.dtype)[1] if dtypes.is_unsigned(x.dtype) else -1) - x


def shift(x: Value, amount: Value, *, left: bool) -> Value:
    """An amount outside the type's width shifts every bit out; signed types shift the sign in."""
    x, amount = same_type(x, amount)
    extends_sign = not left and not dtypes.is_unsigned(x.dtype)
    most = dtypes.bits(x.dtype) - 1 - extends_sign
    amount = cast(amount, dtypes.carrier(x.dtype))
    outside = (amount < 0) | (amount > most)
    factor = powers_of_two(select(outside, 0, amount), 0, most, x.dtype)
    result = x * factor if left else x // factor
    return select(outside, -cast(x < 0, x.dtype) if extends_sign else 0, result)
