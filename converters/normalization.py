"""Normalizations. Statistics are kept in float32 at least, whatever `stash_type` asks for."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.layers.normalizing import inverse_root, layer_norm, moments, scale_channels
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
