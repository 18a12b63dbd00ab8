"""Softmax and its relatives."""

from collections.abc import Callable

from onnx2trt_layers import layers
from onnx2trt_layers.layers.elementwise.cast import widened
from onnx2trt_layers.layers.elementwise.exponentials import log1p
from onnx2trt_layers.layers.math.topk import positions, top_k
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value, dims


def _log_softmax(x: Value, axis: int) -> Value:
    """The logarithm of a softmax layer would be -inf wherever that underflows."""
    wide = widened(x)
    shifted = wide - layers.reduce("MAX", wide, [axis], keep=True)
    # The peak's own term, 1, stays out of the sum, or a confident prediction's loss would be 0.
    below = shifted < 0
    powers = layers.unary("EXP", shifted)
    rest, peaks = (
        layers.reduce("SUM", terms, [axis], keep=True)
        for terms in (layers.select(below, powers, 0), layers.select(below, 0, powers))
    )
    return layers.cast(shifted - log1p(rest + (peaks - 1)), x.dtype)


def _hardmax(x: Value, axis: int) -> Value:
    if 0 in x.shape:
        return x
    first = top_k(x, 1, axis)[1]
    return layers.cast(layers.equal(positions(x, axis), first), x.dtype)


_FUNCTIONS: dict[str, Callable[[Value, int], Value]] = {
    "Softmax": layers.softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
}


@converter(*_FUNCTIONS)
def softmax(net: Network, x: Value, *, axis: int, node: NodeInfo) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = x.axis(axis)
    if node.opset >= 13:
        return _FUNCTIONS[node.op](x, axis)
    flat = layers.reshape(x, [*x.shape[:axis], dims.product(x.shape[axis:])])
    return layers.reshape(_FUNCTIONS[node.op](flat, axis), x.shape)
