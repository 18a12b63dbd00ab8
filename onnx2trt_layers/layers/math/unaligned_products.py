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
from onnx2trt_layers.network import Array, Network, Value, dtypes
from onnx2trt_layers.network.definition import inputs_of
from onnx2trt_layers.target import faults

_ALIGNMENT = 8
#: No padding moves before these.
_BARRIERS = ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION", "SOFTMAX")
#: Pools and reductions are among them, as TensorRT drops those that combine nothing.
_KEEP_ZEROS = (
    *("SHUFFLE", "SLICE", "CONCATENATION", "GATHER", "PADDING", "IDENTITY", "CAST"),
    *("POOLING", "REDUCE"),
)
_FINITE_LAYERS = ("ACTIVATION", "PARAMETRIC_RELU", "SCALE", "NORMALIZATION")
_FINITE_FUNCTIONS = ("ABS", "NEG", "SIGN", "ROUND", "FLOOR", "CEIL", "EXP", "ERF", "SIN", "COS")


class _Padding(IntEnum):
    """What the zeros may have become when they reach the product."""

    ZERO = 0
    FINITE = 1
    ANYTHING = 2


def safe_to_pad(a: Value, b: Value) -> tuple[Value, Value]:
    """Operands with the same product."""
    length = a.shape[-1]
    is_aligned = isinstance(length, int) and length % _ALIGNMENT == 0
    if is_aligned or not a.net.target.has(faults.UNALIGNED_PRODUCT):
        return a, b
    (of_a, a_has_zeros), (of_b, b_has_zeros) = _trace(a), _trace(b)
    # True zeros on one side cancel any finite number, and a needless guard would stop a fusion.
    if of_a is _Padding.ANYTHING or (of_a is _Padding.FINITE and not b_has_zeros):
        a, a_has_zeros = _guarded(a), True
    if of_b is _Padding.ANYTHING or (of_b is _Padding.FINITE and not a_has_zeros):
        b = _guarded(b)
    return a, b


def _guarded(x: Value) -> Value:
    """Padding does not move past a second tensor: here a 1 that TensorRT cannot know to be one."""
    corner = strided_slice(x, [0] * x.rank, [1] * x.rank, mode="FILL")
    return x * select(corner < corner, 0, x.net.constant(1, x.dtype))


def _trace(x: Value) -> tuple[_Padding, bool]:
    """Follows an operand back to the barriers. Also tells if it is only weights or a softmax."""
    net, worst, has_zeros = x.net, _Padding.ZERO, True
    pending, seen = [] if x.array is not None else [x.tensor], set()
    while pending and worst is not _Padding.ANYTHING:
        tensor = pending.pop()
        if tensor.name in seen:
            continue
        seen.add(tensor.name)
        kind = _kind(net, tensor.name)
        if kind in (*_BARRIERS, "INPUT"):
            has_zeros &= kind == "SOFTMAX"
        elif kind != "CONSTANT":
            padding, operands = _through(net, net.producers[tensor.name], kind)
            worst, pending = max(worst, padding), pending + operands
    return worst, has_zeros and worst is _Padding.ZERO


def _through(net: Network, layer: Any, kind: str) -> tuple[_Padding, list[Any]]:
    """What one layer makes of zeros, and the inputs that would bring them."""
    inputs = list(inputs_of(layer).values())
    if kind == "CAST" and not dtypes.is_float(dtypes.from_tensorrt(inputs[0].dtype)):
        return _Padding.FINITE, []
    if kind in _KEEP_ZEROS or (kind == "ACTIVATION" and layer.type.name == "RELU"):
        return _Padding.ZERO, inputs if kind == "CONCATENATION" else inputs[:1]
    if kind in _FINITE_LAYERS or (kind == "UNARY" and layer.op.name in _FINITE_FUNCTIONS):
        return _Padding.FINITE, inputs[:1]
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
    return "INPUT" if layer is None else net.kind_of(layer)


def _constant(net: Network, tensor: Any) -> Array | None:
    if _kind(net, tensor.name) != "CONSTANT":
        return None
    layer = net.producers[tensor.name]
    return np.asarray(net.weights.unreadable.get((layer.name, "weights"), layer.weights))
