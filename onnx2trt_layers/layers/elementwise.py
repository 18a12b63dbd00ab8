"""Element-wise, unary, select and activation layers, with broadcasting and wrap-around."""

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.broadcasting import broadcast_shape, same_type
from onnx2trt_layers.layers.casting import signed_order, wrap_around
from onnx2trt_layers.layers.folding import fold
from onnx2trt_layers.layers.shuffling import with_rank
from onnx2trt_layers.network import Operand, Value, dtypes

_COMPARISONS = ("EQUAL", "LESS", "GREATER")
_CAN_OVERFLOW = ("SUM", "SUB", "PROD", "POW", "DIV", "NEG", "ABS")


def binary(op: str, a: Operand, b: Operand) -> Value:
    """`op` names a `trt.ElementWiseOperation`."""
    x, y = same_type(a, b)
    net = x.net
    dtype = dtypes.BOOL if op in _COMPARISONS else x.dtype
    shape = broadcast_shape(net, x.shape, y.shape)
    if (folded := fold(op, [x, y], dtype, shape)) is not None:
        return folded
    if x.dtype == dtypes.UINT64 and op in ("LESS", "GREATER", "MIN", "MAX"):
        return _ordered_uint64(op, x, y)
    if op == "EQUAL":
        _remember_comparison(x, y)
    operation = getattr(net.trt.ElementWiseOperation, op)
    x, y = with_rank(x, len(shape)), with_rank(y, len(shape))
    result = net.add("elementwise", x, y, operation, dtype=dtype, shape=shape)
    return wrap_around(result) if op in _CAN_OVERFLOW else result


def _ordered_uint64(op: str, x: Value, y: Value) -> Value:
    a, b = signed_order(x), signed_order(y)
    if op in _COMPARISONS:
        return binary(op, a, b)
    return select(a < b, x, y) if op == "MIN" else select(a < b, y, x)


def _remember_comparison(x: Value, y: Value) -> None:
    for fed, constant in ((x, y), (y, x)):
        if constant.array is not None and fed.size == constant.size == 1:
            for name in fed.sources if dtypes.is_integer(fed.dtype) else ():
                x.net.facts.compared_with.setdefault(name, set()).add(int(constant.array.item()))


def equal(a: Operand, b: Operand) -> Value:
    return binary("EQUAL", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return binary("MIN", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    return binary("MAX", a, b)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def unary(op: str, x: Value) -> Value:
    """`op` names a `trt.UnaryOperation`."""
    dtype = dtypes.BOOL if op in ("ISNAN", "ISINF") else x.dtype
    if (folded := fold(op, [x], dtype, x.shape)) is not None:
        return folded
    operation = getattr(x.net.trt.UnaryOperation, op)
    result = x.net.add("unary", x, operation, dtype=dtype, shape=x.shape)
    return wrap_around(result) if op in _CAN_OVERFLOW else result


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """At least one of the two choices must be a `Value`, to give the type."""
    if condition.dtype != dtypes.BOOL:
        raise Invalid(f"the condition must be bool, not {condition.dtype.name}")
    operands = [condition, *same_type(if_true, if_false)]
    dtype = operands[1].dtype
    shape = broadcast_shape(condition.net, *(operand.shape for operand in operands))
    if (folded := fold("SELECT", operands, dtype, shape)) is not None:
        return folded
    aligned = (with_rank(operand, len(shape)) for operand in operands)
    return condition.net.add("select", *aligned, dtype=dtype, shape=shape)


def activation(kind: str, x: Value, **parameters: float) -> Value:
    """`kind` names a `trt.ActivationType`; the parameters are its `alpha` and `beta`."""
    function = getattr(x.net.trt.ActivationType, kind)
    return x.net.add("activation", x, function, dtype=x.dtype, shape=x.shape, **parameters)
