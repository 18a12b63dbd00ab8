"""Arithmetic on two or more tensors."""

from functools import partial, reduce

from onnx2trt_layers import layers
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value, dtypes

_BINARY = {"Add": "SUM", "Sub": "SUB", "Mul": "PROD", "Div": "DIV"}
_VARIADIC = {"Sum": "SUM", "Min": "MIN", "Max": "MAX"}


@converter(*_BINARY)
def binary(net: Network, a: Value, b: Value, *, node: NodeInfo) -> Value:
    return layers.binary(_BINARY[node.op], a, b)


@converter(*_VARIADIC)
def variadic(net: Network, first: Value, *others: Value, node: NodeInfo) -> Value:
    return reduce(partial(layers.binary, _VARIADIC[node.op]), others, first)


@converter("Pow")
def power(net: Network, base: Value, exponent: Value) -> Value:
    dtype = (
        base.dtype
        if dtypes.is_float(base.dtype) or not dtypes.is_float(exponent.dtype)
        else exponent.dtype
    )
    result = layers.binary("POW", layers.cast(base, dtype), layers.cast(exponent, dtype))
    return layers.cast(result, base.dtype)
