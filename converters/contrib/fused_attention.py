"""The attention operators that onnxruntime's optimizer writes."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.movement.slice import stack
from onnx2trt_layers.layers.nn.attention import Attention, attend, attend_with_scores
from onnx2trt_layers.layers.nn.attention_masks import keys_before, window_masks
from onnx2trt_layers.layers.nn.heads import merge_heads, split_heads
from onnx2trt_layers.layers.nn.kv_cache import extend_cache, resized
from onnx2trt_layers.layers.nn.rotary import rotate
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Size, Value, dims

_DOMAIN = "com.microsoft"
_UNFUSED = "Convert the model as it was before onnxruntime optimized it"


@converter("Attention", domain=_DOMAIN)
def projected_attention(
    net: Network,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
) -> tuple[Value, Value]:
    check_attention_options(past_present_share_buffer, do_rotary)
    sizes: list[Size] = [*qkv_hidden_sizes] if qkv_hidden_sizes else [weights.shape[-1] // 3] * 3
    if len(sizes) != 3:
        raise Invalid(f"qkv_hidden_sizes must have 3 entries, not {len(sizes)}")
    # Three products of one input are what TensorRT expects, and it merges them itself.
    projected = [layers.matmul(x, part) for part in layers.split(weights, -1, sizes)]
    return attend_projections(
        _biased(projected, bias),
        mask_index,
        past,
        attention_bias,
        num_heads,
        unidirectional,
        scale,
        mask_filter_value,
    )


def check_attention_options(past_present_share_buffer: int, do_rotary: int) -> None:
    if past_present_share_buffer:
        raise Unsupported("a cache that is updated in place is not supported", hint=_UNFUSED)
    if do_rotary:
        raise Unsupported("do_rotary is not supported", hint=_UNFUSED)


def attend_projections(
    projected: list[Value],
    mask_index: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    num_heads: int,
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
) -> tuple[Value, Value]:
    """The output and the new cache, from the query, the key and the value."""
    query, key, value = (split_heads(part, num_heads) for part in projected)
    net = query.net
    offset: Size = 0
    if past is not None:
        if past.rank != 5:
            raise Invalid(f"past must have rank 5, not {past.rank}")
        offset = past.shape[3]
        key, value = (
            extend_cache(layers.gather(past, net.constant(index), 0), new)
            for index, new in enumerate((key, value))
        )
    biases = [attention_bias, _padding_bias(mask_index, query, key, mask_filter_value)]
    output = attend(
        _attention(query, key, value, scale, biases, offset if unidirectional else None)
    )
    present = net.defer(key.dtype, (2, *key.shape), lambda: stack([key, value], 0))
    return merge_heads(output), present


@converter("MultiHeadAttention", domain=_DOMAIN)
def multi_head_attention(
    net: Network,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    node: NodeInfo,
) -> tuple[Value, ...]:
    if past_sequence_length is not None or cache_indirection is not None:
        raise Unsupported("a cache that is updated in place is not supported", hint=_UNFUSED)
    if key is None:
        query, key, value = _unpack(query, 3)
    elif value is None:
        key, value = _unpack(key, 2)
    if key.rank == 4:  # Cached for cross-attention, with the bias already added.
        query = query if bias is None else query + layers.narrow(bias, 0, 0, query.shape[-1])
        query = split_heads(query, num_heads)
    else:
        query, key, value = (split_heads(x, num_heads) for x in _biased([query, key, value], bias))
    key, value = extend_cache(past_key, key), extend_cache(past_value, value)
    offset = 0 if past_key is None else past_key.shape[2]
    biases = [attention_bias, _padding_bias(key_padding_mask, query, key, mask_filter_value)]
    attention = _attention(query, key, value, scale, biases, offset if unidirectional else None)
    if not node.wants(3):
        return merge_heads(attend(attention)), key, value
    result = attend_with_scores(attention)
    return merge_heads(result.output), key, value, result.masked


def _unpack(x: Value, count: int) -> list[Value]:
    """Takes apart [batch, positions, heads, count, head size]."""
    if x.rank != 5 or x.shape[3] != count:
        raise Invalid(f"packed inputs must be [batch, sequence, heads, {count}, size], not {x}")
    batch, positions, heads, _, size = x.shape
    parts = (layers.narrow(x, 3, index, 1) for index in range(count))
    return [layers.reshape(part, [batch, positions, heads * size]) for part in parts]


def _biased(parts: list[Value], bias: Value | None) -> list[Value]:
    if bias is None:
        return parts
    biases = layers.split(bias, -1, [part.shape[-1] for part in parts])
    return [part + own for part, own in zip(parts, biases, strict=True)]


def _padding_bias(mask: Value | None, query: Value, key: Value, filler: float) -> Value | None:
    """Padding gets a finite penalty, so a sample that is all padding still has an answer."""
    if mask is None:
        return None
    net, batch, keys = mask.net, query.shape[0], key.shape[2]
    if mask.rank in (2, 3):
        kept = layers.unsqueeze(mask, range(1, 5 - mask.rank)) > 0
    elif mask.rank != 1:
        raise Unsupported(f"a mask of rank {mask.rank} is not supported", hint=_UNFUSED)
    elif mask.size == batch:
        kept = keys_before(mask, keys)
    else:  # After the ends come starts, or offsets that only packed kernels read, or nothing.
        forms = [dims.equal(mask.size, size) for size in (2 * batch, 3 * batch + 2, batch)]
        net.require(dims.less(0, sum(forms)), f"the mask {mask} does not fit a batch of {batch}")
        ends, starts = layers.split(resized(mask, 0, 2 * batch), -1, [batch, batch])
        kept = keys_before(ends, keys) & ~keys_before(starts * forms[0], keys)
    return layers.select(kept, net.constant(0, query.dtype), filler)


def _attention(
    query: Value,
    key: Value,
    value: Value,
    scale: float,
    biases: list[Value | None],
    causal_offset: Size | None,
) -> Attention:
    given = [bias for bias in biases if bias is not None]
    visible = []
    if causal_offset is not None:
        visible = window_masks(query.net, query.shape[2], key.shape[2], causal_offset, right=0)
    bias = sum(given[1:], given[0]) if given else None
    return Attention(query, key, value, scale=scale or None, bias=bias, visible=visible)


def counted_from(starts: Value, count: Size) -> Value:
    return layers.along(starts, 0, 2) + layers.arange(starts.net, count, starts.dtype)


@converter("RotaryEmbedding", domain=_DOMAIN)
def rotary_embedding(
    net: Network,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    if is_packed_batching or scale != 1:
        raise Unsupported("is_packed_batching and scale are not supported", hint=_UNFUSED)
    if x.rank not in (3, 4) or cos_cache.rank != 2:
        raise Invalid(f"cannot rotate {x} with the cosines {cos_cache}")
    if position_ids.rank < 2:  # Only the first position is given.
        position_ids = counted_from(position_ids, x.shape[-2])
    cos, sin = (layers.gather(table, position_ids, 0) for table in (cos_cache, sin_cache))
    if rotary_embedding_dim:
        reason = f"the cosines {cos_cache} are too few to rotate {rotary_embedding_dim} features"
        net.require(dims.at_most(rotary_embedding_dim // 2, cos.shape[-1]), reason)
        cos, sin = (layers.narrow(table, -1, 0, rotary_embedding_dim // 2) for table in (cos, sin))
    heads = num_heads or x.shape[-1] // (2 * cos_cache.shape[1])
    return rotate(x, cos, sin, heads=heads, interleaved=bool(interleaved))
