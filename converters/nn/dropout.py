"""Dropout, which drops nothing outside training."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value, dtypes


@converter("Dropout", since=7)
def dropout(
    net: Network,
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int = 0,
    node: NodeInfo,
) -> tuple[Value, ...]:
    may_drop = ratio is None or not ratio.is_all(0)
    if may_drop and training_mode is not None and training_mode.constant("training_mode").any():
        raise Unsupported(
            "in training mode it drops elements at random", hint="Export the model for inference"
        )
    if not node.wants(1):
        return (x,)
    return x, layers.full(net, x.shape, 1, dtypes.BOOL if node.opset >= 10 else x.dtype)
