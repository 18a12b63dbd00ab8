"""Keeps a convolution from reading a residual that is still being written.

TensorRT-RTX 1.6 folds a sum into a float32 convolution of static shape, and starts that kernel
before the previous one ends. If the previous one writes the other term, stale values are added, in
most runs but the first. A tiny kernel that reads the term, and that the sum waits for, stops that.
"""

from onnx2trt_layers.layers.casting import cast
from onnx2trt_layers.layers.shuffling import static_shape
from onnx2trt_layers.layers.slicing import strided_slice
from onnx2trt_layers.network import Value, dtypes


def fenced(x: Value, y: Value) -> tuple[Value, Value]:
    """The two terms of a sum, with the same elements."""
    is_residual = x.shape == y.shape and x.rank > 2 and x.known is None and y.known is None
    if not is_residual or dtypes.carrier(x.dtype) != dtypes.FLOAT32:
        return x, y
    if static_shape(x.shape) is None or x.size in (0, 1):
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
    return cast(corner < corner, x.dtype)
