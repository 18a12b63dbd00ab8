"""Normalizations. Statistics are kept in float32 at least, whatever `stash_type` asks for."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, OverLimit, Unsupported
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.layers.elementwise.cast import widened
from onnx2trt_layers.layers.nn.normalization import (
    group_norm,
    instance_norm,
    inverse_root,
    layer_norm,
    local_response_norm,
    moments,
    rms_norm,
    scale_channels,
)
from onnx2trt_layers.limits import MAX_SEQUENCE_LENGTH
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes


@converter("BatchNormalization", since=7)
def batch_normalization(
    net: Network,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    node: NodeInfo,
) -> tuple[Value, ...]:
    if node.opset < 14 and any(node.outputs[1:]):
        raise Unsupported(
            "training mode is supported from opset 14 on", hint="Export the model for inference"
        )
    if x.rank == 0:
        raise Invalid("the input needs a batch axis")
    channels = dims.product(x.shape[1:2] if spatial else x.shape[1:])
    data = x if spatial and x.rank > 1 else layers.reshape(x, [x.shape[0], channels])
    stored = _per_channel(channels, mean=mean, variance=variance)
    wide = dtypes.FLOAT64 if x.dtype == dtypes.FLOAT64 else dtypes.FLOAT32
    scale, bias, mean, variance = (
        layers.cast(vector, wide)
        for vector in (*_per_channel(channels, scale=scale, bias=bias), *stored)
    )
    running: list[Value] = []
    if training_mode:
        batch_mean, _, batch_variance = moments(data, [0, *range(2, data.rank)])
        mean, variance = (layers.reshape(v, [channels]) for v in (batch_mean, batch_variance))
        for old, new in zip(stored, (mean, variance), strict=True):
            blended = layers.cast(old, wide) * momentum + new * (1 - momentum)
            running.append(layers.cast(blended, old.dtype))
    factor = scale / layers.unary("SQRT", variance + epsilon)
    return layers.reshape(scale_channels(data, factor, bias - mean * factor), x.shape), *running


def _per_channel(channels: Size, **parameters: Value) -> list[Value]:
    for name, value in parameters.items():
        reason = f"the {name} has {value.size} elements for {channels} channels"
        value.net.require(dims.equal(value.size, channels), reason)
    return [layers.reshape(value, [value.size]) for value in parameters.values()]


@converter("LayerNormalization")
def layer_normalization(
    net: Network,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: NodeInfo,
) -> tuple[Value, ...]:
    y = layer_norm(x, axis, scale, bias, epsilon)
    if not any(node.outputs[1:]):
        return (y,)
    mean, _, variance = moments(x, range(x.axis(axis), x.rank))
    stash = element_type(stash_type, "stash_type")
    return y, layers.cast(mean, stash), layers.cast(inverse_root(variance + epsilon), stash)


@converter("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    net: Network,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: NodeInfo,
) -> tuple[Value, ...]:
    y, factor = rms_norm(x, axis, scale, epsilon)
    if not node.wants(1):
        return (y,)
    return y, layers.cast(factor, element_type(stash_type, "stash_type"))


@converter("InstanceNormalization", since=6)
def instance_normalization(
    net: Network, x: Value, scale: Value, bias: Value, *, epsilon: float
) -> Value:
    scale, bias = _per_channel(_channels(x), scale=scale, bias=bias)
    return instance_norm(x, scale, bias, epsilon)


@converter("GroupNormalization")
def group_normalization(
    net: Network,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int = 1,
    node: NodeInfo,
) -> Value:
    channels = _channels(x)
    reason = f"{channels} channels do not split into {num_groups} groups"
    net.require(num_groups > 0 and dims.equal(channels % num_groups, 0), reason)
    if node.opset < 21 and scale.size == num_groups:  # Then the parameters were per group.
        shape = [num_groups, channels // num_groups]
        scale, bias = (layers.expand(layers.along(v, 0, 2), shape) for v in (scale, bias))
    scale, bias = _per_channel(channels, scale=scale, bias=bias)
    return group_norm(x, num_groups, scale, bias, epsilon)


@converter("LRN")
def local_response_normalization(
    net: Network, x: Value, *, size: int, alpha: float, beta: float, bias: float
) -> Value:
    _channels(x)
    if size < 1:
        raise Invalid(f"size must be positive, not {size}")
    if size > MAX_SEQUENCE_LENGTH:  # Each neighbour may take a layer.
        raise OverLimit(f"size is {size}, and the limit is {MAX_SEQUENCE_LENGTH}")
    return local_response_norm(x, size, alpha, beta, bias)


def _channels(x: Value) -> Size:
    if x.rank < 2:
        raise Invalid(f"the input needs a batch and a channel axis, but has rank {x.rank}")
    return x.shape[1]


@converter("LpNormalization")
def lp_normalization(net: Network, x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise Invalid(f"p must be 1 or 2, not {p}")
    wide = widened(x)
    terms = layers.unary("ABS", wide) if p == 1 else wide * wide
    total = layers.reduce("SUM", terms, [axis], keep=True)
    norm = total if p == 1 else layers.unary("SQRT", total)
    return layers.cast(wide / layers.select(layers.equal(norm, 0), 1, norm), x.dtype)


@converter("MeanVarianceNormalization")
def mean_variance_normalization(
    net: Network, x: Value, *, axes: list[int], epsilon: float = 1e-9
) -> Value:
    _, centred, variance = moments(x, axes or range(x.rank))
    return layers.cast(centred / (layers.unary("SQRT", variance) + epsilon), x.dtype)
