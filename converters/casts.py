"""Changes of element type."""

from onnx2trt_layers import layers
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value


@converter("Cast", since=6)
def cast(net: Network, x: Value, *, to: int) -> Value:
    return layers.cast(x, element_type(to, "to"))
