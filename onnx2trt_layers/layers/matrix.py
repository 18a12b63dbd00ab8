"""The matrix multiply layer."""

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.broadcasting import broadcast_shape, same_type
from onnx2trt_layers.layers.filling import full
from onnx2trt_layers.layers.reducing import reduce
from onnx2trt_layers.layers.shuffling import squeeze, unsqueeze, with_rank
from onnx2trt_layers.network import Value, dims, dtypes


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
    plain = net.trt.MatrixOperation.NONE
    a, b = with_rank(a, len(shape)), with_rank(b, len(shape))
    return net.add("matrix_multiply", a, plain, b, plain, dtype=a.dtype, shape=shape)
