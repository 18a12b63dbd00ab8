"""Running totals along an axis: the cumulative layer for sums, a parallel scan for the rest."""

import operator
from collections.abc import Callable

from onnx2trt_layers.layers.elementwise.carriers import wrap_around
from onnx2trt_layers.layers.elementwise.cast import cast, widened
from onnx2trt_layers.layers.movement.slice import strided_slice
from onnx2trt_layers.network import Value, dims, dtypes
from onnx2trt_layers.target.target import Capability

#: A scan has a step for each doubling of the length, so a dynamic axis needs a limit.
MAX_DYNAMIC_LENGTH = 2**18
_CUMULATIVE_LAYER = Capability.of_layer("cumulative")


def cumulative_sum(x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    net, axis = x.net, x.axis(axis)
    if x.array is not None or 0 in x.shape or not net.target.has(_CUMULATIVE_LAYER):
        return scan(operator.add, 0, x, axis, exclusive=exclusive, reverse=reverse)
    wide = widened(x)
    settings = net.constant(axis, dtypes.INT32), net.trt.CumulativeOperation.SUM, exclusive, reverse
    totals = net.add("cumulative", wide, *settings, dtype=wide.dtype, shape=x.shape)
    totals.ceiling = None if x.ceiling is None else x.ceiling * (x.shape[axis] - exclusive)
    return cast(wrap_around(totals), x.dtype)


def scan(
    combine: Callable[[Value, Value], Value],
    identity: float,
    x: Value,
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    """Combines each element with all before it, by an associative and commutative function."""
    axis = x.axis(axis)
    length, direction = x.shape[axis], -1 if reverse else 1
    if not isinstance(length, int):
        reason = f"a dynamic axis of a cumulative operation can be at most {MAX_DYNAMIC_LENGTH}"
        x.net.require(dims.at_most(length, MAX_DYNAMIC_LENGTH), reason)
        length = min(dims.bounds(length)[1], MAX_DYNAMIC_LENGTH)
    totals = shifted(widened(x), axis, direction * exclusive, identity)
    for step in range(max(length - 1, 0).bit_length()):
        totals = combine(totals, shifted(totals, axis, direction * 2**step, identity))
    return cast(totals, x.dtype)


def shifted(x: Value, axis: int, distance: int, fill: float) -> Value:
    """Moves the elements towards the end of an axis, or for a negative distance its start."""
    start = [-distance if i == axis else 0 for i in range(x.rank)]
    return strided_slice(x, start, x.shape, mode="FILL", fill=x.net.constant(fill, x.dtype))
