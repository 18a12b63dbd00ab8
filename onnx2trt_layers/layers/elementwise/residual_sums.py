"""The remedy for `faults.RESIDUAL_RACE`: a sum waits for a tiny kernel that reads one term."""

from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.movement.slice import strided_slice
from onnx2trt_layers.network import Value, dtypes
from onnx2trt_layers.target import faults


def in_safe_order(x: Value, y: Value) -> tuple[Value, Value]:
    """The two terms of a sum, with the same elements."""
    is_residual = x.shape == y.shape and x.rank > 2 and x.known is None and y.known is None
    if not is_residual or dtypes.carrier(x.dtype) != dtypes.FLOAT32:
        return x, y
    if (
        not x.net.may_be_static(x.shape)
        or x.size in (0, 1)
        or not x.net.target.has(faults.RESIDUAL_RACE)
    ):
        return x, y
    one, other = (x.net.lineages[term.tensor.name].writer for term in (x, y))
    if one is None or other is None or one == other:
        return x, y
    if one.bit & other.far_upstream or other.bit & one.far_upstream:
        return x, y
    # The longer branch waits, so the shorter one can run beside it.
    if one.upstream.bit_count() >= other.upstream.bit_count():
        return x + _zero_after(y), y
    return x, y + _zero_after(x)


def _zero_after(x: Value) -> Value:
    corner = strided_slice(x, [0] * x.rank, [1] * x.rank)
    return reinterpret(corner < corner, x.dtype)
