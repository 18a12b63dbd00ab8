"""The attention layers, and the update of a key-value cache."""

import numpy as np

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import Layer, ReplayError, kernel


@kernel("ATTENTION_INPUT", "IAttentionInputLayer")
def attention(layer: Layer, query: Array, key: Array, value: Array, *others: Array | None) -> Array:
    if any(other is not None for other in others):
        raise ReplayError("attention with a mask or lengths cannot be replayed")
    (batch, heads, queries, _), (_, own, keys, _) = query.shape, key.shape
    grouped = query.reshape(batch, own, heads // own, *query.shape[2:])
    scores = grouped @ key[:, :, None].mT
    if (kind := layer.attention.causal_kind.name) != "NONE":
        offset = keys - queries if kind == "LOWER_RIGHT" else 0
        scores = np.where(np.tri(queries, keys, offset, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    mixed: Array = weights / weights.sum(-1, keepdims=True) @ value[:, :, None]
    return mixed.reshape(batch, heads, queries, value.shape[3])


@kernel("ATTENTION_OUTPUT", "IAttentionOutputLayer")
def attention_output(layer: Layer, mixed: Array) -> Array:
    return mixed


@kernel("KV_CACHE_UPDATE", "IKVCacheUpdateLayer")
def update_cache(layer: Layer, cache: Array, new: Array, starts: Array) -> Array:
    cache, count = cache.copy(), new.shape[2]
    for sample, start in enumerate(starts):
        if not 0 <= start <= cache.shape[2] - count:
            raise ReplayError(f"it writes {count} positions from {start}, outside the cache")
        cache[sample, :, start : start + count] = new[sample]
    return cache
