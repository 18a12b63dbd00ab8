"""Activation functions."""

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value


@converter("Relu", "Sigmoid", "Tanh", "Softsign")
def plain(net: Network, x: Value, *, node: NodeInfo) -> Value:
    return layers.activation(node.op.upper(), x)


@converter("LeakyRelu")
def leaky_relu(net: Network, x: Value, *, alpha: float) -> Value:
    return layers.activation("LEAKY_RELU", x, alpha=alpha)


@converter("HardSigmoid")
def hard_sigmoid(net: Network, x: Value, *, alpha: float, beta: float) -> Value:
    return layers.activation("HARD_SIGMOID", x, alpha=alpha, beta=beta)


@converter("Clip")
def clip(net: Network, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    for limit, apply in ((min, layers.maximum), (max, layers.minimum)):
        if limit is not None:
            x = apply(x, layers.cast(layers.reshape(limit, ()), x.dtype))
    return x


@converter("HardSwish")
def hard_swish(net: Network, x: Value) -> Value:
    return x * layers.activation("HARD_SIGMOID", x, alpha=1 / 6, beta=0.5)
