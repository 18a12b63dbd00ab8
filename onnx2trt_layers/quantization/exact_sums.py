"""Integer products computed exactly in floats.

Levels of 8 bits are exact in TF32, and a float32 sum of their products is exact, in any order,
while it stays within 2^24. A product whose sums could pass that is split into ones that cannot.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.elementwise.cast import WholeFloats, cast
from onnx2trt_layers.layers.elementwise.operations import unary
from onnx2trt_layers.layers.movement.shuffle import along
from onnx2trt_layers.layers.movement.slice import narrow
from onnx2trt_layers.network import Network, Value, dims, dtypes
from onnx2trt_layers.network.dtypes import FLOAT32, INT32
from onnx2trt_layers.quantization.levels import Levels
from onnx2trt_layers.quantization.products import Convolution, SplittableProduct
from onnx2trt_layers.target import faults

EXACT_LIMIT = 2**24
#: A sum of dynamic length is split for this many terms, and limited to them.
MAX_DYNAMIC_TERMS = 2**14
#: Past this many pieces of the input, splitting the weights into digits takes fewer layers.
_MAX_PIECES = 8


@dataclass(frozen=True)
class _Part:
    """One of the products that add up to the whole: `factor * product(x, weights)`."""

    x: Value
    weights: Levels
    #: A bound on the magnitude of the weights.
    peak: int
    factor: int = 1


def sums_in_fp16(net: Network) -> bool:
    """Whether the node at hand gives up exact sums for speed."""
    if net.settings.precision != "fp16":
        return False
    if reason := net.facts.fp32_nodes.get(net.label):
        net.remark(f"Kept in FP32: {reason}.")
    return not reason


def exact_sums(
    product: SplittableProduct, x: Levels, weights: Levels, bias: Value | None, dtype: dtypes.DType
) -> Value:
    """The product plus an int32 bias: as int32, or as the nearest float32."""
    net = x.value.net
    if not (dtypes.is_integer(x.dtype) and dtypes.is_integer(weights.dtype)):
        return product(x.value, weights.operand, None if bias is None else cast(bias, FLOAT32))
    if not (x.fits_tf32 and weights.fits_tf32):
        raise Unsupported(f"products of {x.dtype.name} and {weights.dtype.name} are not supported")
    if sums_in_fp16(net):
        total = half_sums(product, x, weights)
        total = total if bias is None else total + _aligned(product, cast(bias, FLOAT32), total)
        return total if dtype == FLOAT32 else _whole(unary("ROUND", total))
    # A layer may start its sums from the bias, so a bias inside it takes up room.
    room, inner_bias = EXACT_LIMIT, None
    if bias is not None and bias.array is not None:
        largest = int(np.abs(bias.array.astype(np.int64)).max(initial=0))
        if largest <= EXACT_LIMIT // 8:
            room, inner_bias, bias = room - largest, cast(bias, FLOAT32), None
    first, *others = parts = _split(product, x, _Part(x.value, weights, weights.peak), room)
    if others:
        net.remark("Sums that could pass 2^24 are computed in several parts, to stay exact.")
    terms = [product(first.x, first.weights.operand, inner_bias)]
    terms += [product(part.x, part.weights.operand, None) for part in others]
    terms = list(map(settled, terms))
    # One float addition of exact terms rounds just as converting their integer sum does.
    in_floats = bias is None and len(terms) <= (2 if dtype == FLOAT32 else 1)
    terms = terms if in_floats else [cast(term, INT32) for term in terms]
    terms = [t if p.factor == 1 else t * p.factor for t, p in zip(terms, parts, strict=True)]
    if bias is not None:
        terms.append(_aligned(product, bias, x.value))
    total = sum(terms[1:], terms[0])
    return _whole(total) if total.dtype == FLOAT32 and dtype == INT32 else cast(total, dtype)


def settled(sums: Value) -> Value:
    """Rounding changes no whole number, but stops the builder from moving a scale into the sum."""
    return unary("ROUND", sums) if sums.net.target.has(faults.SCALE_BEFORE_TF32) else sums


def half_sums(product: SplittableProduct, x: Levels, weights: Levels) -> Value:
    """The product in float16, which holds the levels but keeps only 11 bits of each sum."""
    net = x.value.net
    net.note("Quantized sums are computed in FP16: faster, but not exact.")
    bound = _largest_sum(product, x, _Part(x.value, weights, weights.peak))
    factor = 2.0 ** max(bound.bit_length() - 15, 0)  # A power of two costs the weights no bits.
    a, b = (cast(value, dtypes.FLOAT16) for value in (x.value, weights.value / factor))
    return cast(product(a, b, None), FLOAT32) * factor


def _aligned(product: SplittableProduct, bias: Value, like: Value) -> Value:
    return along(bias, 1, like.rank) if isinstance(product, Convolution) else bias


def _whole(total: Value) -> Value:
    return total.net.defer(
        INT32, total.shape, lambda: reinterpret(total, INT32), WholeFloats(total)
    )


def _split(product: SplittableProduct, x: Levels, part: _Part, room: int) -> list[_Part]:
    """Parts whose sums stay within `room`. The first has the factor of `part`."""
    bound = _largest_sum(product, x, part)
    if bound <= room:
        return [part]
    smaller = _pieces(product, part, -(-bound // room)) or _digits(part)
    return [final for each in smaller for final in _split(product, x, each, room)]


def _largest_sum(product: SplittableProduct, x: Levels, part: _Part) -> int:
    """A bound on every partial sum, for any input."""
    weights = part.weights.value
    axes = product.summed_axes(weights)
    if weights.array is None:
        terms = dims.product(weights.shape[axis] for axis in axes)
        if isinstance(terms, dims.Dim):
            reason = f"a quantized sum of dynamic length is exact up to {MAX_DYNAMIC_TERMS} terms"
            weights.net.require(dims.at_most(terms, MAX_DYNAMIC_TERMS), reason)
            terms = int(min(dims.bounds(terms)[1], MAX_DYNAMIC_TERMS))
        return terms * part.peak * x.peak
    positive = np.maximum(weights.array, 0).sum(axes, np.float64)
    negative = np.maximum(-weights.array, 0).sum(axes, np.float64)
    low, high = x.range
    by_range = np.maximum(high * positive - low * negative, high * negative - low * positive)
    # Whatever the zero point is, the levels lie in a window as wide as their type, around 0.
    least, most = dtypes.integer_range(x.dtype)
    by_width = (most - least) * np.maximum(positive, negative)
    bounds = np.minimum(by_range, by_width) if x.zero.rank == 0 else by_range
    return int(np.max(bounds, initial=0))


def _pieces(product: SplittableProduct, part: _Part, count: int) -> list[_Part]:
    """Cuts both operands along the sum, which adds no multiplications."""
    weights, zero = part.weights.value, part.weights.zero
    if (axes := product.paired_axes(weights)) is None or count > _MAX_PIECES:
        return []
    x_axis, axis = axes
    length = weights.shape[axis]
    if isinstance(length, dims.Dim) or length < count or (zero.rank and zero.shape[axis] != 1):
        return []
    reason = f"the input {list(part.x.shape)} does not fit the weights {list(weights.shape)}"
    weights.net.require(dims.equal(part.x.shape[x_axis], length), reason)
    return [
        replace(
            part,
            x=narrow(part.x, x_axis, start, end - start),
            weights=replace(part.weights, value=narrow(weights, axis, start, end - start)),
        )
        for start, end in pairwise(length * i // count for i in range(count + 1))
    ]


def _digits(part: _Part) -> list[_Part]:
    """Writes the weights as `low + base * high`, with both about the root of their size."""
    if part.peak <= 1:
        raise Unsupported(
            "its sums are too long to be computed exactly", hint="Keep this node in floats"
        )
    base, weights = 1 << part.peak.bit_length() // 2, part.weights.value
    high = unary("ROUND", weights * (1 / base))
    zero = weights.net.constant(0, FLOAT32)
    return [
        _Part(part.x, Levels(digit, zero, INT32), peak, part.factor * factor)
        for digit, peak, factor in (
            (weights - high * base, base // 2, 1),
            (high, round(part.peak / base), base),
        )
    ]
