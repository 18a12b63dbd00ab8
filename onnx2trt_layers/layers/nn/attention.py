"""Scaled dot-product attention, laid out as the chain of layers that TensorRT fuses.

Queries, keys and values are [batch, heads, positions, head size]. Masks are merged before they
meet the scores, and empty rows are cleared after the last product, so neither breaks the chain.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes


@dataclass(frozen=True)
class Attended:
    """The result, and the [batch, heads, queries, keys] scores at each stage."""

    output: Value
    scaled: Value
    capped: Value
    masked: Value
    weights: Value


def attention(
    query: Value,
    key: Value,
    value: Value,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    bias: Value | None = None,
    visible: Sequence[Value] = (),
    clear_empty_rows: bool = False,
    softmax_dtype: dtypes.DType | None = None,
) -> Attended:
    """`bias` is added to the scores, and a key counts only where all of `visible` hold.

    A query that sees no key gives NaN, or zeros with `clear_empty_rows`.
    """
    net, dtype = query.net, query.dtype
    if not query.rank == key.rank == value.rank == 4:
        raise Invalid(f"query, key and value do not fit together: {query}, {key}, {value}")
    key, value = (_share_heads(x, query.shape[1]) for x in (key, value))
    scaled = _scores(query, key, scale)
    capped = layers.activation("TANH", scaled / softcap) * softcap if softcap > 0 else scaled
    bias = None if bias is None else layers.cast(bias, dtype)
    if visible:
        kept = net.constant(0, dtype) if bias is None else bias
        bias = layers.select(reduce(and_, visible), kept, -math.inf)
    masked = capped if bias is None else capped + _fit_to_scores(bias, capped)
    weights = layers.cast(layers.softmax(layers.cast(masked, softmax_dtype or dtype), -1), dtype)
    output = layers.matmul(layers.cast(weights, value.dtype), value)
    if bias is not None and clear_empty_rows:
        empty = layers.equal(layers.reduce("MAX", bias, [-1], keep=True), -math.inf)
        output, weights = _cleared(output, empty), _cleared(weights, empty)
    return Attended(layers.cast(output, dtype), scaled, capped, masked, weights)


def _scores(query: Value, key: Value, scale: float | None) -> Value:
    factor: Value | float
    if scale is None:
        head_size = layers.cast(query.net.constant(query.shape[-1]), dtypes.FLOAT32)
        factor = layers.cast(1 / layers.unary("SQRT", head_size), query.dtype)
    else:
        factor = scale
    columns = layers.transpose(key, [0, 1, 3, 2])
    if query.dtype == dtypes.FLOAT16:  # The unscaled product may overflow.
        return layers.matmul(query * factor, columns)
    return layers.matmul(query, columns) * factor


def _fit_to_scores(bias: Value, scores: Value) -> Value:
    """Makes sure that the mask broadcasts to the scores, and not the other way round."""
    reason = f"the mask {list(bias.shape)} does not fit the scores {list(scores.shape)}"
    if bias.rank > scores.rank:
        raise Invalid(reason)
    for size, wanted in zip(reversed(bias.shape), reversed(scores.shape), strict=False):
        bias.net.require(dims.maximum(dims.equal(size, wanted), dims.equal(size, 1)), reason)
    return bias


def _cleared(x: Value, empty: Value) -> Value:
    if empty.is_all(False):
        return x
    return x.net.defer(x.dtype, x.shape, lambda: layers.select(empty, 0, x))


def _share_heads(x: Value, heads: Size) -> Value:
    """Repeats each head for the group of query heads that it serves."""
    batch, own, positions, size = x.shape
    if own == heads:
        return x
    x.net.require(dims.equal(heads % own, 0), f"{heads} query heads cannot share {own} heads")
    repeated = layers.expand(layers.unsqueeze(x, [2]), [batch, own, heads // own, positions, size])
    return layers.reshape(repeated, [batch, heads, positions, size])


def unpack_heads(x: Value, heads: Size) -> Value:
    """[batch, positions, hidden] as [batch, positions, heads, head size]."""
    if x.rank != 3:
        raise Invalid(f"expected [batch, sequence, hidden], not {list(x.shape)}")
    reason = f"the hidden size {x.shape[2]} cannot be split into {heads} heads"
    x.net.require_at_least(heads, 1, reason)
    x.net.require(dims.equal(x.shape[2] % heads, 0), reason)
    return layers.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads])


def split_heads(x: Value, heads: Size) -> Value:
    """[batch, positions, hidden] as [batch, heads, positions, head size]."""
    return layers.transpose(unpack_heads(x, heads), [0, 2, 1, 3])


def merge_heads(x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, positions, size = x.shape
    return layers.reshape(layers.transpose(x, [0, 2, 1, 3]), [batch, positions, heads * size])


def extend_cache(past: Value | None, new: Value) -> Value:
    return new if past is None else layers.concat([past, new], 2)


def per_sample(numbers: Value) -> Value:
    """One integer for each sample, shaped to broadcast against the scores."""
    return layers.along(layers.cast(numbers, dtypes.INT32), 0, 4)


def keys_before(ends: Value, keys: Size) -> Value:
    """The mask of the first `ends[sample]` keys."""
    return layers.arange(ends.net, keys, dtypes.INT32) < per_sample(ends)


def window_masks(
    net: Network,
    queries: Size,
    keys: Size,
    offset: Size | Value,
    *,
    left: int = -1,
    right: int = -1,
) -> list[Value]:
    """Lets query i see the keys from `offset + i - left` to `offset + i + right`.

    A negative bound leaves its side open, and `right=0` is the causal mask. An `offset` that is a
    value has one entry for each sample.
    """
    if left < 0 and right < 0:
        return []
    shift = per_sample(offset) if isinstance(offset, Value) else offset
    rows = layers.along(layers.arange(net, queries, dtypes.INT32), 0, 2) + shift
    columns = layers.arange(net, keys, dtypes.INT32)
    left, right = (min(bound, dims.LARGEST_AXIS // 2) for bound in (left, right))
    masks = [columns > rows - (left + 1)] if left >= 0 else []
    return [*masks, columns < rows + (right + 1)] if right >= 0 else masks
