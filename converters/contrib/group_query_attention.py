"""GroupQueryAttention, the attention of the language models that onnxruntime-genai builds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.nn.attention import Attention, attend
from onnx2trt_layers.layers.nn.attention_masks import keys_before, window_masks
from onnx2trt_layers.layers.nn.heads import merge_heads, split_heads
from onnx2trt_layers.layers.nn.kv_cache import copied_cache, extend_cache, resized, updated_cache
from onnx2trt_layers.layers.nn.normalization import rms_norm
from onnx2trt_layers.layers.nn.rotary import rotate
from onnx2trt_layers.lowering import Sizes, converter
from onnx2trt_layers.network import Dim, Network, Size, Value, dims, dtypes
from onnx2trt_layers.network.facts import Filled

from .._checks import check_choice
from ._cache_formats import CacheFormat
from .fused_attention import counted_from

_EXPORT_WITHOUT = "Export the model without that option"


@dataclass(frozen=True)
class _Step:
    """What all layers of a model have in common in one step, so that it is computed once."""

    #: For each sample, the position of its last token.
    last: Value
    queries: Size
    #: The length of the cache after the step.
    room: Size
    #: And before it.
    before: Size
    causal: bool
    window: int

    @cached_property
    def lengths(self) -> Value:
        return layers.reshape(layers.cast(self.last, dtypes.INT32), [self.last.size]) + 1

    @cached_property
    def starts(self) -> Value:
        return layers.maximum(self.lengths - self.queries, 0)

    @cached_property
    def positions(self) -> Value:
        return counted_from(self.starts, self.queries)

    @cached_property
    def visible(self) -> list[Value]:
        net, left = self.last.net, self.window - 1 if self.window > 0 else -1
        sides = {"left": left, "right": 0 if self.causal else -1}
        if self.queries == 1:
            sides["right"] = -1
        if self.is_unpadded:
            return window_masks(net, self.queries, self.room, self.before, **sides)
        window = window_masks(net, self.queries, self.room, self.starts, **sides)
        return [keys_before(self.lengths, self.room), *window]

    @cached_property
    def is_unpadded(self) -> bool:
        """The total length is that of the longest sample, so one prompt alone has no padding."""
        if self.room != self.before + self.queries:
            return False
        if self.last.array is not None and isinstance(self.room, int):
            return self.last.is_all(self.room - 1)
        is_fed = self.last in self.last.net.inputs.values()  # One from a mask may be padded.
        return self.before == 0 and self.last.size == 1 and is_fed


@converter("GroupQueryAttention", domain="com.microsoft")
def group_query_attention(
    net: Network,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Sizes | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> tuple[Value, Value, Value]:
    """Each sample has its own length, so the new keys go to their own place in each cache."""
    for name, is_set in {
        "qk_output": qk_output,
        "sliding_window_cache": sliding_window_cache,
        "query_seqlens": query_seqlens is not None,
    }.items():
        if is_set:
            raise Unsupported(f"{name} is not supported", hint=_EXPORT_WITHOUT)
    for name, word in (("k_quant_type", k_quant_type), ("v_quant_type", v_quant_type)):
        check_choice(name, word, ("NONE", "PER_TENSOR", "PER_CHANNEL"))
    if seqlens_k is None or not total_sequence_length:
        raise Invalid("seqlens_k and total_sequence_length are required")
    if (q_norm_weight is None) != (k_norm_weight is None):
        raise Invalid("q_norm_weight and k_norm_weight must be given together")
    heads = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        sizes = [query.shape[-1] // sum(heads) * n for n in heads]
        query, key, value = layers.split(query, -1, sizes)
    query, key, value = map(split_heads, (query, key, value), heads)
    queries = query.shape[2]
    net.require(dims.equal(queries, key.shape[2]), "there must be a new key for each query")
    before = 0 if past_key is None else past_key.shape[past_key.axis(2)]
    if isinstance(queries, Dim) and past_key is not None:
        net.facts.new_tokens.add(queries)
    room = _room(seqlens_k, total_sequence_length[0], queries, before)
    step = _Step(seqlens_k, queries, room, before, bool(causal), local_window_size)
    step = net.shared.setdefault(step, step)
    if q_norm_weight is not None and k_norm_weight is not None:
        query = _normalized(query, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        key = _normalized(key, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise Invalid("do_rotary needs cos_cache and sin_cache")
        net.prefer(
            dims.at_most(room, cos_cache.shape[0]), "there are no cosines for more positions"
        )
        positions = step.positions if position_ids is None else position_ids
        cos, sin = (_rows(table, positions) for table in (cos_cache, sin_cache))
        query, key = (
            rotate(x, cos, sin, heads=x.shape[1], interleaved=bool(rotary_interleaved))
            for x in (query, key)
        )
    of_keys = CacheFormat.of(key, past_key, k_quant_type, k_scale, kv_cache_bit_width)
    of_values = CacheFormat.of(value, past_value, v_quant_type, v_scale, kv_cache_bit_width)
    present_key = _cached(past_key, of_keys.stored(key), step)
    present_value = _cached(past_value, of_values.stored(value), step)
    if head_sink is None and smooth_softmax == 1:
        head_sink = net.constant(np.zeros(num_heads), query.dtype)
    attention = Attention(
        query,
        of_keys.real(present_key),
        of_values.real(present_value),
        scale=scale or None,
        softcap=softcap,
        bias=None if attention_bias is None else resized(attention_bias, -1, room),
        visible=step.visible,
        clear_empty_rows=local_window_size > 0,
        sinks=head_sink,
    )
    return merge_heads(attend(attention)), present_key, present_value


def _room(last: Value, total: Size, queries: Size, before: Size) -> Size:
    """The length of the cache after the step. It also records how the lengths are tied."""
    net, facts = last.net, last.net.facts
    in_place = net.settings.cache_length is not None
    span = (queries, before) if in_place else (total, total)
    for name, fed in net.inputs.items():
        if fed is last or (fed.rank == 2 and name in last.sources):
            facts.filled[name] = Filled(*span, -1 if fed is last else None)
    if in_place:
        if names := net.sizes.sources(total):
            facts.filled |= dict.fromkeys(names, Filled(before, before, 0))
        elif total != before:
            raise Unsupported(
                f"the model makes its total length {total}, where the cache has {before}",
                hint="Export it with an attention mask, or convert without --cache-length",
            )
        return before
    if isinstance(before, Dim) or isinstance(total, Dim):
        grows = dims.equal(total, before + queries)
        if isinstance(before, int):  # It may be a buffer with room to spare.
            grows = dims.maximum(grows, dims.at_most(queries, total) * dims.at_most(total, before))
        net.prefer(grows, "the total length must be that of the cache and the new tokens")
    return dims.maximum(total, before)


def _normalized(x: Value, weight: Value, epsilon: float) -> Value:
    x.net.require(dims.equal(weight.size, x.shape[3]), f"{weight} does not fit the heads {x}")
    return rms_norm(x, -1, layers.cast(weight, x.dtype), epsilon)[0]


def _rows(table: Value, positions: Value) -> Value:
    shared, key = table.net.shared, (_Step, table, positions)
    if key not in shared:
        shared[key] = layers.gather(table, positions, 0)
    rows: Value = shared[key]
    return rows


def _cached(past: Value | None, new: Value, step: _Step) -> Value:
    if past is not None and new.net.settings.cache_length is not None:
        return updated_cache(past, new, step.starts)
    if step.is_unpadded:
        return extend_cache(past, new)
    return copied_cache(past, new, step.starts, step.room)
