"""Element-wise, unary, select and activation layers, with broadcasting and wrap-around."""

import math

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.broadcasting import broadcast_shape, same_type
from onnx2trt_layers.layers.casting import wrap_around
from onnx2trt_layers.layers.extents import combined_ceiling, combined_extent
from onnx2trt_layers.layers.fencing import fenced
from onnx2trt_layers.layers.folding import fold
from onnx2trt_layers.layers.shuffling import with_rank
from onnx2trt_layers.layers.slicing import expand
from onnx2trt_layers.layers.squeezed import apply_near_squeeze
from onnx2trt_layers.network import Operand, Shape, Value, dtypes

_COMPARISONS = ("EQUAL", "LESS", "GREATER")
_SIGN_MATTERS = ("LESS", "GREATER", "MIN", "MAX", "DIV", "FLOOR_DIV")
_CAN_OVERFLOW = ("SUM", "SUB", "PROD", "POW", "DIV", "NEG", "ABS")


class Rectified:
    """The origin of a value that has no negative element."""


def binary(op: str, a: Operand, b: Operand) -> Value:
    """`op` names a `trt.ElementWiseOperation`."""
    x, y = same_type(a, b)
    net = x.net
    dtype = dtypes.BOOL if op in _COMPARISONS else x.dtype
    shape = broadcast_shape(net, x.shape, y.shape)
    if (folded := fold(op, [x, y], dtype, shape)) is not None:
        return folded
    for fixed, other in ((x, y), (y, x)) if op in ("AND", "OR") else ():
        if fixed.is_all(op == "OR"):  # TensorRT-RTX 1.6 can crash when it folds this itself.
            return expand(net.constant(op == "OR"), shape)
        if fixed.is_all(op == "AND") and other.shape == shape:
            return other
    if x.dtype == dtypes.UINT64 and op in _SIGN_MATTERS:
        from onnx2trt_layers.layers import uint64  # It imports this module.

        return uint64.binary(op, x, y)
    if op in ("SUM", "SUB") and (flipped := _with_lowest_integer(op, x, y)) is not None:
        return expand(flipped, shape)
    if op in ("SUM", "SUB"):
        x, y = fenced(x, y)
    if op == "EQUAL":
        _remember_comparison(x, y)
    result = apply_near_squeeze(op, x, y, shape, _add_layer)
    return wrap_around(result) if op in _CAN_OVERFLOW else result


def _add_layer(op: str, x: Value, y: Value, shape: Shape) -> Value:
    net, dtype = x.net, dtypes.BOOL if op in _COMPARISONS else x.dtype
    operation = getattr(net.trt.ElementWiseOperation, op)
    x, y = with_rank(x, len(shape)), with_rank(y, len(shape))
    result = net.add("elementwise", x, y, operation, dtype=dtype, shape=shape)
    keeps_zero = op == "PROD" or (op == "DIV" and y.array is not None)
    keeps_zero |= op in ("SUM", "SUB", "MIN", "MAX") and x.array is None and y.array is None
    result.moves_zero = x.moves_zero or y.moves_zero or not keeps_zero
    result.extent, result.ceiling = combined_extent(op, x, y), combined_ceiling(op, x, y)
    return result


def _with_lowest_integer(op: str, x: Value, y: Value) -> Value | None:
    """TensorRT-RTX 1.6 adds the lowest integer as if it were 0, so flip the sign bit by hand."""
    if x.dtype not in (dtypes.INT32, dtypes.INT64):
        return None
    low, high = dtypes.integer_range(x.dtype)
    if not (y.is_all(low) or x.is_all(low)):
        return None
    other = x if y.is_all(low) else y if op == "SUM" else -y
    return select(other < 0, high - (-1 - other), -1 - (high - other))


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
    """`high` wins where the limits cross. Fixed limits make an activation, which fuses best."""
    x, least, most = same_type(x, low, high)
    if x.array is None and dtypes.is_float(x.dtype):
        alpha, beta = _finite_scalar(least), _finite_scalar(most)
        if alpha is not None and beta is not None and alpha < beta:
            return activation("CLIP", x, alpha=alpha, beta=beta)
    return minimum(maximum(x, least), most)


def _finite_scalar(x: Value) -> float | None:
    if x.array is None or x.rank:
        return None
    number = float(dtypes.convert(x.array, dtypes.FLOAT32))
    return number if math.isfinite(number) else None


def unary(op: str, x: Value) -> Value:
    """`op` names a `trt.UnaryOperation`."""
    dtype = dtypes.BOOL if op in ("ISNAN", "ISINF") else x.dtype
    if (folded := fold(op, [x], dtype, x.shape)) is not None:
        return folded
    if dtypes.is_unsigned(x.dtype) and op in ("ABS", "SIGN"):
        return x if op == "ABS" else select(equal(x, 0), x, 1)
    operation = getattr(x.net.trt.UnaryOperation, op)
    result = x.net.add("unary", x, operation, dtype=dtype, shape=x.shape)
    result.moves_zero = True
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
    for truth, chosen in ((True, operands[1]), (False, operands[2])):
        if condition.is_all(truth) and chosen.shape == shape:
            return chosen
    aligned = (with_rank(operand, len(shape)) for operand in operands)
    result = condition.net.add("select", *aligned, dtype=dtype, shape=shape)
    result.moves_zero = any(
        x.moves_zero or (x.array is not None and not x.is_all(0)) for x in operands[1:]
    )
    return result


def activation(kind: str, x: Value, **parameters: float) -> Value:
    """`kind` names a `trt.ActivationType`; the parameters are its `alpha` and `beta`."""
    if kind == "RELU" and (x.known is not None or dtypes.is_integer(x.dtype)):
        return maximum(x, 0)
    if kind in ("ELU", "SELU"):
        # TensorRT-RTX fails to build some networks with several, or takes two for the same.
        from onnx2trt_layers.layers.exponentials import expm1  # It imports this module.

        result = select(x > 0, x, expm1(minimum(x, 0)) * parameters["alpha"])
        return result * parameters["beta"] if kind == "SELU" else result
    function = getattr(x.net.trt.ActivationType, kind)
    result = x.net.add("activation", x, function, dtype=x.dtype, shape=x.shape, **parameters)
    result.moves_zero = x.moves_zero or kind != "RELU"
    result.origin = Rectified() if kind == "RELU" else None
    return result


def parametric_relu(x: Value, slope: Value) -> Value:
    x, slope = same_type(x, slope)
    shape = broadcast_shape(x.net, x.shape, slope.shape)
    if dtypes.is_integer(x.dtype) or shape != x.shape:
        return select(x < 0, x * slope, x)
    return x.net.add("parametric_relu", x, with_rank(slope, x.rank), dtype=x.dtype, shape=shape)
