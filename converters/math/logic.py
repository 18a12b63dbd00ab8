"""Comparisons and logic."""

from onnx2trt_layers import layers
from onnx2trt_layers.layers.movement.extents import extent_of
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value, dtypes


@converter("Equal", "Less", "Greater", "And", "Or", "Xor")
def binary(net: Network, a: Value, b: Value, *, node: NodeInfo) -> Value:
    if node.op in ("Less", "Greater"):
        _note_lengths(a, b)
    return layers.binary(node.op.upper(), a, b)


@converter("LessOrEqual", "GreaterOrEqual")
def or_equal(net: Network, a: Value, b: Value, *, node: NodeInfo) -> Value:
    _note_lengths(a, b)
    lesser, greater = (a, b) if node.op == "LessOrEqual" else (b, a)
    if dtypes.is_float(a.dtype):  # NaN is neither greater, nor less or equal.
        return (lesser < greater) | layers.equal(a, b)
    return ~(lesser > greater)


@converter("Not")
def negation(net: Network, x: Value) -> Value:
    return ~x


@converter("Where")
def where(net: Network, condition: Value, if_true: Value, if_false: Value) -> Value:
    return layers.select(condition, if_true, if_false)


def _note_lengths(a: Value, b: Value) -> None:
    """An input that is compared with the positions along an axis holds lengths, as for a mask."""
    for positions, other in ((a, b), (b, a)):
        if other.known is None and (extent := extent_of(positions)) and extent[0] == 0 != extent[1]:
            for name in other.sources:
                fed = a.net.inputs.get(name)
                if fed is not None and fed.dtype == other.dtype and fed.size == other.size:
                    a.net.facts.lengths.setdefault(name, extent[1] + 1)
