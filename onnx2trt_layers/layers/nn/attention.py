"""Scaled dot-product attention, in its forms.

Queries, keys and values are [batch, heads, positions, head size]. Masks are merged before they
meet the scores, and empty rows are cleared after the last product, so neither breaks the chain of
layers that TensorRT fuses.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement.broadcasting import require_broadcast
from onnx2trt_layers.layers.movement.shuffle import with_rank
from onnx2trt_layers.layers.nn.attention_masks import Causal
from onnx2trt_layers.layers.nn.token_products import are_few_terms, mixed_values, summed_scores
from onnx2trt_layers.network import Dim, Size, Value, dims, dtypes
from onnx2trt_layers.network.choices import BY_PROFILE, GROUPED, SLOWER, Form
from onnx2trt_layers.target.target import Capability

ATTENTION = "attention"
attention_layer = Capability.of_layer("attention_v2")

#: From here on the layer gains by skipping hidden keys, and one query is better off without it.
_MANY_QUERIES, _MANY_KEYS = 256, 512
#: With more heads in a batch, TensorRT's own kernel for one query keeps the GPU busy.
_FEW_HEADS = 256


@dataclass(frozen=True)
class Attention:
    """`bias` is added to the scores, and a key counts only where all of `visible` hold.

    A query that sees no key gives NaN, or zeros with `clear_empty_rows`.
    """

    query: Value
    key: Value
    value: Value
    scale: float | None = None
    softcap: float = 0.0
    bias: Value | None = None
    visible: Sequence[Value] = ()
    clear_empty_rows: bool = False
    softmax_dtype: dtypes.DType | None = None
    #: For each head, a score that joins the softmax and has no value.
    sinks: Value | None = None
    #: Whether every NaN among the weights becomes 0, as in PyTorch's export.
    clear_nans: bool = False


@dataclass(frozen=True)
class Attended:
    """The result, and the [batch, heads, queries, keys] scores at each stage."""

    output: Value
    scaled: Value
    capped: Value
    masked: Value
    weights: Value


def attend(a: Attention, products: Callable[[], Value] | None = None) -> Value:
    """`products` gives the plain form, if the model has spelled it out already."""
    _check(a)
    net, (batch, heads, queries, _), keys = a.query.net, a.query.shape, a.key.shape[2]
    is_plain = (
        len({x.shape[0] == 1 for x in (a.query, a.key, a.value)}) > 1
        or a.key.shape[1] != a.value.shape[1]
        or any(x.size == 0 for x in (a.query, a.key, a.value))
        or not all(isinstance(x.shape[i], int) for x in (a.query, a.key, a.value) for i in (1, 3))
    )
    odd = "its operands are broadcast, or their heads are not fixed" if is_plain else None
    is_shared, no_layer = a.key.shape[1] != heads, odd or _why_no_layer(a)
    suits_one_query = (
        _may_reach(keys, _MANY_KEYS)
        and (is_shared or a.query.dtype in dtypes.HALVES)
        and not (isinstance(count := batch * heads, int) and count > _FEW_HEADS)
    )
    varies = isinstance(queries, Dim) and net.running is None
    fastest = "products"
    if not odd and suits_one_query and queries == 1:
        fastest = GROUPED
    elif not odd and varies and (ATTENTION, net.label) in net.attempt.for_few_tokens:
        # In FP32 the empty part gave wrong values beside a cache in place, in TensorRT-RTX 1.6.1.
        fastest = BY_PROFILE if a.query.dtype in dtypes.HALVES else GROUPED
    elif not no_layer and _may_reach(queries, _MANY_QUERIES):
        fastest = "layer"
    forms: dict[str, tuple[Callable[[Attention], Value], str | None]] = {
        "products": ((lambda a: products()) if products else _products, None),
        "layer": (_layer, no_layer),
        GROUPED: (_grouped, odd),
        BY_PROFILE: (_by_profile, odd or (None if varies else "it has one number of queries")),
    }
    listed = (Form(n, *form, None if n == fastest else SLOWER) for n, form in forms.items())
    tunable = ["products", "layer", *[GROUPED] * (queries == 1)]
    return net.choose(ATTENTION, *listed, tunable=tunable)(a)


def attend_with_scores(a: Attention) -> Attended:
    """As two products and a softmax, with the keys and values repeated for each query head."""
    _check(a)
    _whole_bias(a)  # Its layers come first, so that the chain reads in one piece.
    key, value = (_share_heads(x, a.query.shape[1]) for x in (a.key, a.value))
    return _chain(
        a,
        _scores(a, a.query, key),
        lambda weights: layers.matmul(layers.cast(weights, value.dtype), value),
    )


def _check(a: Attention) -> None:
    if not a.query.rank == a.key.rank == a.value.rank == 4:
        raise Invalid(f"query, key and value do not fit together: {a.query}, {a.key}, {a.value}")
    heads = a.query.shape[1]
    for own in {a.key.shape[1], a.value.shape[1]} - {heads}:
        reason = f"{heads} query heads cannot share {own} heads"
        a.query.net.require(dims.equal(heads % own, 0), reason)


def _may_reach(size: Size, least: int) -> bool:
    return isinstance(size, Dim) or size >= least


def _products(a: Attention) -> Value:
    return attend_with_scores(a).output


def _grouped(a: Attention) -> Value:
    """The query heads that share keys are the rows of one product."""
    (batch, heads, queries, size), (_, own, keys, width) = a.query.shape, a.value.shape
    rows = heads // own * queries
    query = layers.reshape(a.query, [batch, own, rows, size])
    if are_few_terms(a.query, a.key):
        scores = summed_scores(query, a.key, _factor(a))
    else:
        scores = _scores(a, query, a.key)

    def mix(weights: Value) -> Value:
        mixed = mixed_values(layers.reshape(weights, [batch, own, rows, keys]), a.value)
        return layers.reshape(mixed, [batch, heads, queries, width])

    return _chain(a, layers.reshape(scores, [batch, heads, queries, keys]), mix).output


def _by_profile(a: Attention) -> Value:
    """Grouped for one query, else fused. A profile of one query has no kernels for the latter."""
    queries, bias = a.query.shape[2], _whole_bias(a)
    single = dims.equal(queries, 1)

    def first(count: Size) -> Attention:
        rows = bias
        if bias is not None and bias.rank > 1 and (own := bias.shape[-2]) != 1:
            rows = layers.narrow(bias, -2, 0, count if own == queries else dims.minimum(count, own))
        return replace(a, query=layers.narrow(a.query, 2, 0, count), bias=rows, visible=())

    alone = layers.narrow(_grouped(first(1)), 2, 0, single)
    return layers.concat([alone, _products(first(queries - single))], 2)


def _why_no_layer(a: Attention) -> str | None:
    net, size = a.query.net, a.query.shape[3]
    if not net.target.has(attention_layer):
        return "this TensorRT has no attention layer"
    if a.query.dtype not in dtypes.HALVES or a.value.dtype != a.query.dtype:
        return "the layer takes only 16-bit floats"
    if size != a.value.shape[3] or size not in range(16, 129, 8) or net.running is not None:
        return "the layer takes heads of 16 to 128 features, outside loops and branches"
    offsets = [mask.origin.offset for mask in a.visible if isinstance(mask.origin, Causal)]
    is_causal = len(a.visible) == 1 and offsets in ([0], [a.key.shape[2] - a.query.shape[2]])
    if not is_causal or a.bias is not None or a.sinks is not None or a.softcap > 0:
        return "the layer gains only where the mask is causal and nothing else"
    return None


def _layer(a: Attention) -> Value:
    net, kinds = a.query.net, a.query.net.trt.CausalMaskKind
    reason = f"the keys {a.key} do not fit the queries {a.query} and the values {a.value}"
    for x, y, axis in (
        (a.key, a.value, 0),
        (a.key, a.value, 2),
        (a.key, a.query, 0),
        (a.key, a.query, 3),
    ):
        net.require(dims.equal(x.shape[axis], y.shape[axis]), reason)
    corner = kinds.UPPER_LEFT if a.visible[0].origin == Causal(0) else kinds.LOWER_RIGHT
    # Each head of keys becomes a sample, or TensorRT would repeat it. The keys are copied anyway,
    # so their factor costs nothing.
    samples, group = a.query.shape[0] * a.key.shape[1], a.query.shape[1] // a.key.shape[1]
    query, key, value = a.query, a.key * _factor(a), a.value
    if group != 1:
        query = layers.reshape(query, [samples, group, *query.shape[2:]])
        key, value = (layers.reshape(x, [samples, 1, *x.shape[2:]]) for x in (key, value))
    tensor = net.attention(query.tensor, key.tensor, value.tensor, corner)
    output = layers.reshape(net.wrap(tensor, query.dtype, query.shape), a.query.shape)
    return layers.select(layers.unary("ISNAN", output), 0, output) if a.clear_nans else output


def _chain(a: Attention, scaled: Value, mix: Callable[[Value], Value]) -> Attended:
    """`mix` multiplies the weights with the values."""
    dtype, bias = a.query.dtype, _whole_bias(a)
    capped = layers.activation("TANH", scaled / a.softcap) * a.softcap if a.softcap > 0 else scaled
    masked = capped
    if bias is not None:
        reason = f"the mask {list(bias.shape)} does not fit the scores {list(capped.shape)}"
        require_broadcast(bias.net, bias.shape, capped.shape, reason)
        masked = capped + layers.cast(bias, capped.dtype)
    is_wider = masked.dtype != dtype
    weights = _softmax(
        masked if is_wider else layers.cast(masked, a.softmax_dtype or dtype), a.sinks
    )
    weights = weights if is_wider else layers.cast(weights, dtype)
    if a.clear_nans:
        weights = layers.select(layers.unary("ISNAN", weights), 0, weights)
    output = mix(weights)
    if bias is not None and a.clear_empty_rows:
        empty = layers.equal(layers.reduce("MAX", bias, [-1], keep=True), -math.inf)
        output, weights = _cleared(output, empty), _cleared(weights, empty)
    return Attended(layers.cast(output, dtype), scaled, capped, masked, weights)


def _softmax(scores: Value, sinks: Value | None) -> Value:
    if sinks is None:
        return layers.softmax(scores, -1)
    *outer, keys = scores.shape
    scores.net.require(dims.equal(sinks.size, outer[1]), f"{sinks} is not one sink for each head")
    column = layers.expand(layers.along(layers.cast(sinks, scores.dtype), 1, 4), [*outer, 1])
    return layers.narrow(layers.softmax(layers.concat([scores, column], 3), -1), 3, 0, keys)


def _whole_bias(a: Attention) -> Value | None:
    """Layers that share their masks share this too."""
    net, dtype = a.query.net, a.query.dtype
    key = Attention, dtype, a.bias, *a.visible
    if key not in net.shared:
        bias = None if a.bias is None else layers.cast(a.bias, dtype)
        if a.visible:
            kept = net.constant(0, dtype) if bias is None else bias
            seen = reduce(and_, a.visible)
            bias = layers.select(with_rank(seen, 4), kept, -math.inf)
        net.shared[key] = bias
    whole: Value | None = net.shared[key]
    return whole


def _factor(a: Attention) -> Value | float:
    if a.scale is not None:
        return a.scale
    head_size = layers.cast(a.query.net.constant(a.query.shape[-1]), dtypes.FLOAT32)
    return layers.cast(1 / layers.unary("SQRT", head_size), a.query.dtype)


def _scores(a: Attention, query: Value, key: Value) -> Value:
    columns = layers.transpose(key, [0, 1, 3, 2])
    if a.scale == 1:
        return layers.matmul(query, columns)
    if query.dtype == dtypes.FLOAT16:  # The unscaled product may overflow.
        return layers.matmul(query * _factor(a), columns)
    return layers.matmul(query, columns) * _factor(a)


def _cleared(x: Value, empty: Value) -> Value:
    if empty.is_all(False):
        return x
    return x.net.defer(x.dtype, x.shape, lambda: layers.select(empty, 0, x))


def _share_heads(x: Value, heads: Size) -> Value:
    """Repeats each head for the group of query heads that it serves."""
    batch, own, positions, size = x.shape
    if own == heads:
        return x
    repeated = layers.expand(layers.unsqueeze(x, [2]), [batch, own, heads // own, positions, size])
    return layers.reshape(repeated, [batch, heads, positions, size])
