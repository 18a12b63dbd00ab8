"""The remedy for `faults.UNALIGNED_PRODUCT`.

TensorRT pads the summed axis with zeros, and moves that padding before the layers that it fuses
with the product. What those layers make of a zero is read from the network itself, and any layer
that is not known to keep a zero counts as spoiling it.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.movement.slice import strided_slice
from onnx2trt_layers.network import Array, Network, Value
from onnx2trt_layers.target import faults

_ALIGNMENT = 8
#: No padding moves before these.
_BARRIERS = ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION", "POOLING", "REDUCE", "SOFTMAX")
_MOVES = ("SHUFFLE", "SLICE", "CONCATENATION", "GATHER", "PADDING", "IDENTITY", "CAST")


class _Padding(IntEnum):
    """What the zeros may have become when they reach the product."""

    ZERO = 0
    FINITE = 1
    ANYTHING = 2


def safe_to_pad(a: Value, b: Value) -> tuple[Value, Value]:
    """Operands with the same product."""
    length = a.shape[-1]
    is_aligned = isinstance(length, int) and length % _ALIGNMENT == 0
    has_weights = any(x.array is not None and x.rank == 2 for x in (a, b))
    if is_aligned or has_weights or not a.net.target.has(faults.UNALIGNED_PRODUCT):
        return a, b
    (of_a, starts), (of_b, _) = _trace(a), _trace(b)
    # In attention the weights' zeros cancel the values' bias. A guard would stop its fusion.
    if starts == {"SOFTMAX"} and of_a is _Padding.ZERO and of_b is _Padding.FINITE:
        return a, b
    return _guarded(a) if of_a else a, _guarded(b) if of_b else b


def _guarded(x: Value) -> Value:
    """Padding does not move past a second tensor: here a 1 that TensorRT cannot know to be one."""
    corner = strided_slice(x, [0] * x.rank, [1] * x.rank, mode="FILL")
    return x * select(corner < corner, 0, x.net.constant(1, x.dtype))


def _trace(x: Value) -> tuple[_Padding, set[str]]:
    """Follows an operand back to the barriers, whose kinds it gives too."""
    net, worst, barriers = x.net, _Padding.ZERO, set[str]()
    pending, seen = [] if x.array is not None else [x.tensor], set()
    while pending and worst is not _Padding.ANYTHING:
        name = pending.pop().name
        if name in seen:
            continue
        seen.add(name)
        kind = _kind(net, name)
        if kind in (*_BARRIERS, "INPUT"):
            barriers.add(kind)
        elif kind != "CONSTANT":
            padding, operands = _through(net, net.producers[name], kind)
            worst, pending = max(worst, padding), pending + operands
    return worst, barriers


def _through(net: Network, layer: Any, kind: str) -> tuple[_Padding, list[Any]]:
    """What one layer makes of zeros, and the inputs that would bring them."""
    inputs = [each for each in map(layer.get_input, range(layer.num_inputs)) if each is not None]
    if kind in _MOVES or (kind == "ACTIVATION" and layer.type.name == "RELU"):
        return _Padding.ZERO, inputs if kind == "CONCATENATION" else inputs[:1]
    if kind == "SELECT":
        op, inputs = "SUM", inputs[1:]
    elif kind == "ELEMENTWISE":
        op = layer.op.name
    else:
        return _Padding.ANYTHING, []
    constants = [_constant(net, each) for each in inputs]
    if op == "PROD" or (op == "DIV" and constants[1] is not None):
        return _Padding.ZERO, inputs
    if op not in ("SUM", "SUB", "MIN", "MAX"):
        return _Padding.ANYTHING, []
    added = [array for array in constants if array is not None and array.any()]
    if not all(np.isfinite(array).all() for array in added):
        return _Padding.ANYTHING, []
    return _Padding.FINITE if added else _Padding.ZERO, inputs


def _kind(net: Network, tensor_name: str) -> str:
    layer = net.producers.get(tensor_name)
    return "INPUT" if layer is None else str(net.trt.ILayer.type.fget(layer).name)


def _constant(net: Network, tensor: Any) -> Array | None:
    if _kind(net, tensor.name) != "CONSTANT":
        return None
    layer = net.producers[tensor.name]
    return np.asarray(net.weights.unreadable.get((layer.name, "weights"), layer.weights))
