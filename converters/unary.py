"""Functions of one tensor."""

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value


@converter("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Sqrt", "Exp", "Log", "Erf")
@converter("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
def unary(net: Network, x: Value, *, node: NodeInfo) -> Value:
    return layers.unary(node.op.upper(), x)


@converter("Reciprocal")
def reciprocal(net: Network, x: Value) -> Value:
    return layers.unary("RECIP", x)
