"""Changes of element type."""

from onnx2trt_layers import layers
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.layers.math.float_bits import bit_cast
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value


@converter("Cast", since=6)
def cast(net: Network, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return layers.cast(x, element_type(to, "to"), saturate=bool(saturate), round_mode=round_mode)


@converter("CastLike")
def cast_like(
    net: Network, x: Value, model: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return layers.cast(x, model.dtype, saturate=bool(saturate), round_mode=round_mode)


@converter("BitCast")
def reinterpret_bits(net: Network, x: Value, *, to: int) -> Value:
    return bit_cast(x, element_type(to, "to"))
