"""The two products of attention for a few queries, where a matrix kernel leaves the GPU idle.

TensorRT must not fuse them into its kernel for attention, which is slower still.
"""

from onnx2trt_layers import layers
from onnx2trt_layers.layers.elementwise.cast import widened
from onnx2trt_layers.layers.fusion_barriers import awaited
from onnx2trt_layers.network import Size, Value, dims

_PARTS, _ALIGNMENT = 16, 8
#: Up to so many terms in one sample, a sum of products beats a matrix product: for the scores,
#: and for the values.
_FEW_FOR_SCORES, _FEW_FOR_VALUES = 2**24, 2**20
_LARGEST_BATCH = 16


def are_few_terms(query: Value, key: Value) -> bool:
    terms = dims.product(query.shape[1:]) * key.shape[2]
    return _at_most(query.shape[0], terms, _FEW_FOR_SCORES) and _is_stored(key)


def _is_stored(cache: Value) -> bool:
    """Else a sum would compute it again for each query head."""
    writer = cache.net.producers.get(cache.tensor.name)
    return writer is None or cache.net.kind_of(writer) == "KV_CACHE_UPDATE"


def _at_most(batch: Size, terms: Size, limit: int) -> bool:
    is_small = not isinstance(batch, int) or batch <= _LARGEST_BATCH
    return is_small and isinstance(terms, int) and terms <= limit


def summed_scores(query: Value, key: Value, factor: Value | float) -> Value:
    """In float32. It reads the keys where they lie, which a matrix product would first turn."""
    query = widened(query)
    query *= layers.cast(factor, query.dtype) if isinstance(factor, Value) else factor
    reason = f"the keys {key} do not fit the queries {query}"
    key.net.require(dims.equal(key.shape[3], query.shape[3]), reason)
    terms = layers.unsqueeze(query, [3]) * widened(layers.unsqueeze(key, [2]))
    return layers.reduce("SUM", terms, [4])


def mixed_values(weights: Value, value: Value) -> Value:
    """`weights @ value`, of rank 4. Each long sum is cut into parts, which run side by side."""
    net, (batch, heads, rows, keys), width = value.net, weights.shape, value.shape[3]
    if not isinstance(keys, int):
        weights = layers.cast(weights, value.dtype)
        return layers.matmul(
            net.wrap(awaited(net, weights.tensor), value.dtype, weights.shape), value
        )
    length = dims.ceil_divide(keys, _PARTS * _ALIGNMENT) * _ALIGNMENT
    more = _PARTS * length - keys
    is_summed = _is_stored(value) and _at_most(batch, heads * rows * keys * width, _FEW_FOR_VALUES)
    weights = layers.pad(weights, [0] * 4, [0, 0, 0, more])
    value = layers.pad(value, [0] * 4, [0, 0, more, 0])
    weights = layers.reshape(weights, [batch * heads, rows, _PARTS, length])
    value = layers.reshape(value, [batch * heads, _PARTS, length, width])
    if is_summed and not more:
        terms = widened(layers.unsqueeze(weights, [4])) * widened(layers.unsqueeze(value, [1]))
        mixed = layers.reduce("SUM", layers.reduce("SUM", terms, [3]), [2])
    else:
        turned = layers.transpose(layers.cast(weights, value.dtype), [0, 2, 1, 3])
        mixed = layers.reduce("SUM", layers.matmul(turned, value), [1])
    return layers.reshape(mixed, [batch, heads, rows, width])
