"""The matrix multiply layer."""

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.broadcasting import broadcast_shape, same_type
from onnx2trt_layers.layers.elementwise import select
from onnx2trt_layers.layers.filling import full
from onnx2trt_layers.layers.reducing import reduce
from onnx2trt_layers.layers.shuffling import before_reshape, squeeze, unsqueeze, with_rank
from onnx2trt_layers.layers.slicing import strided_slice
from onnx2trt_layers.network import Value, dims, dtypes

#: 2 to the power of the fraction bits that float32 has and TF32 lacks.
_TF32_STEP = 2.0**13
_ALIGNMENT = 8


def matmul(a: Value, b: Value) -> Value:
    """As `numpy.matmul`."""
    a, b = same_type(a, b)
    net = a.net
    if a.rank == 0 or b.rank == 0:
        raise Invalid("a matrix product needs operands of rank 1 or more")
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1])), [-1])
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b), [-2])
    reason = f"cannot multiply the matrices {list(a.shape)} and {list(b.shape)}"
    net.require(dims.equal(a.shape[-1], b.shape[-2]), reason)
    shape = (*broadcast_shape(net, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if a.size == 0 or b.size == 0:
        return full(net, shape, 0, a.dtype)
    if not dtypes.is_float(a.dtype):  # The layer takes only floats, which would lose bits.
        return reduce("SUM", unsqueeze(a, [-1]) * unsqueeze(b, [-3]), [-2])
    has_weights = any(x.array is not None and x.rank == 2 for x in (a, b))
    if not has_weights and (not isinstance(a.shape[-1], int) or a.shape[-1] % _ALIGNMENT):
        a, b = _paddable(a), _paddable(b)
    plain = net.trt.MatrixOperation.NONE
    a, b = with_rank(a, len(shape)), with_rank(b, len(shape))
    return net.add("matrix_multiply", a, plain, b, plain, dtype=a.dtype, shape=shape)


def _paddable(x: Value) -> Value:
    """TensorRT-RTX pads an unaligned sum with zeros, and moves that before a function of one
    tensor, so that f(0) is summed. A second tensor stops it: a 1 that it cannot know to be one.
    """
    if not before_reshape(x).moves_zero:
        return x
    corner = strided_slice(x, [0] * x.rank, [1] * x.rank, mode="FILL")
    return x * select(corner < corner, 0, x.net.constant(1, x.dtype))


def full_precision_matmul(a: Value, b: Value) -> Value:
    """Three TF32 products that make one float32 product."""
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return matmul(a_high, b_high) + (matmul(a_low, b_high) + matmul(a_high, b_low))


def _split(x: Value) -> tuple[Value, Value]:
    """The leading bits, which TF32 holds exactly, and the rest."""
    large = x * _TF32_STEP
    high = (large + x) - large
    return high, x - high
