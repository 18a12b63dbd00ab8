"""The Gather family."""

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value


@converter("Gather")
def gather(net: Network, data: Value, indices: Value, *, axis: int) -> Value:
    return layers.gather(data, indices, axis)


@converter("GatherElements", since=11)
def gather_elements(net: Network, data: Value, indices: Value, *, axis: int) -> Value:
    return layers.gather_elements(data, indices, axis)


@converter("GatherND", since=11)
def gather_nd(net: Network, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return layers.gather_nd(data, indices, batch_dims)
