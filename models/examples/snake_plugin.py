"""A converter for a custom operator. Use it with `--plugin snake_plugin.py`."""

from onnx2trt_layers.toolkit import Network, Unsupported, Value, converter, unary


@converter("Snake", domain="example")
def snake(net: Network, x: Value, *, alpha: float = 1.0) -> Value:
    """x + sin(alpha * x)^2 / alpha"""
    if alpha == 0:
        raise Unsupported("alpha is 0", hint="Remove the node, which changes nothing")
    wave = unary("SIN", x * alpha)
    return x + wave * wave / alpha
