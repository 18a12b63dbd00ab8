"""Attention and RotaryEmbedding."""

import math

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.layers.movement.padding import pad_axis
from onnx2trt_layers.layers.nn.attention import Attention, attend, attend_with_scores
from onnx2trt_layers.layers.nn.attention_masks import keys_before, window_masks
from onnx2trt_layers.layers.nn.heads import merge_heads, split_heads
from onnx2trt_layers.layers.nn.kv_cache import extend_cache
from onnx2trt_layers.layers.nn.rotary import rotate
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Dim, Network, Size, Value, dims, dtypes


@converter("Attention", since=23)
def scaled_dot_product(
    net: Network,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: NodeInfo,
) -> tuple[Value | None, ...]:
    if qk_matmul_output_mode not in range(4):
        raise Invalid(f"qk_matmul_output_mode must be 0 to 3, not {qk_matmul_output_mode}")
    if min(left_window_size, right_window_size) < -1:
        raise Invalid("a window size must be -1 or more")
    if (past_key is None) != (past_value is None):
        raise Invalid("past_key and past_value must be given together")
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise Invalid("nonpad_kv_seqlen cannot be combined with past_key")
    merged = query.rank == 3
    query = _with_heads(query, q_num_heads)
    key = extend_cache(past_key, _with_heads(key, kv_num_heads))
    value = extend_cache(past_value, _with_heads(value, kv_num_heads))
    queries, keys = query.shape[2], key.shape[2]

    offset: Size | Value = 0 if past_key is None else past_key.shape[2]
    visible = []
    if nonpad_kv_seqlen is not None:
        for name in nonpad_kv_seqlen.sources:
            net.facts.lengths.setdefault(name, keys)
        offset = nonpad_kv_seqlen - queries
        visible.append(keys_before(nonpad_kv_seqlen, keys))
    right = 0 if is_causal else right_window_size
    visible += window_masks(net, queries, keys, offset, left=left_window_size, right=right)
    bias = None if attn_mask is None else _additive(attn_mask, query.dtype)
    if bias is not None and node.opset >= 24:
        bias = _hide_further_keys(bias, keys)
    precision = element_type(softmax_precision, "softmax_precision") if softmax_precision else None
    attention = Attention(
        query,
        key,
        value,
        scale=scale,
        softcap=softcap,
        bias=bias,
        visible=visible,
        # A causal mask alone always leaves the first key.
        clear_empty_rows=bias is not None or nonpad_kv_seqlen is not None or left_window_size >= 0,
        softmax_dtype=precision,
    )
    if node.wants(3):
        result = attend_with_scores(attention)
        stages = (result.scaled, result.capped, result.masked, result.weights)
        output, scores = result.output, stages[qk_matmul_output_mode]
    else:
        output, scores = attend(attention), None
    return merge_heads(output) if merged else output, key, value, scores


def _with_heads(x: Value, heads: int) -> Value:
    if x.rank != 4:
        return split_heads(x, heads)
    if heads:
        x.net.require(dims.equal(x.shape[1], heads), f"{x} does not have {heads} heads")
    return x


def _additive(mask: Value, dtype: dtypes.DType) -> Value:
    mask = layers.reshape(mask, mask.shape or [1])
    if mask.dtype == dtypes.BOOL:
        return layers.select(mask, mask.net.constant(0, dtype), -math.inf)
    return layers.cast(mask, dtype)


def _hide_further_keys(bias: Value, keys: Size) -> Value:
    """A mask may end before the keys do."""
    net, length = bias.net, bias.shape[-1]
    net.require(dims.at_most(length, keys), f"the mask covers {length} of only {keys} keys")
    return pad_axis(bias, -1, 0, keys - length, net.constant(-math.inf, bias.dtype))


@converter("RotaryEmbedding", since=23)
def rotary_embedding(
    net: Network,
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Value:
    if x.rank not in (3, 4) or not cos_cache.rank or (x.rank == 3 and num_heads < 1):
        raise Invalid("the input must have rank 4, or rank 3 and num_heads")
    rotated = rotary_embedding_dim or x.shape[-1] // (num_heads if x.rank == 3 else 1)
    reason = f"rotating {rotated} features takes half as many cosines, not {cos_cache.shape[-1]}"
    net.require(dims.equal(2 * cos_cache.shape[-1], rotated), reason)
    if position_ids is None and isinstance(x.shape[0], Dim):
        # Other runtimes do not broadcast the cosines, so default shape ranges avoid that.
        reason = f"there are cosines for {cos_cache.shape[0]} of {x.shape[0]} samples"
        net.require(dims.equal(cos_cache.shape[0], x.shape[0]), reason)
    cos, sin = (
        table if position_ids is None else layers.gather(table, position_ids, 0)
        for table in (cos_cache, sin_cache)
    )
    return rotate(x, cos, sin, heads=num_heads, interleaved=bool(interleaved))
