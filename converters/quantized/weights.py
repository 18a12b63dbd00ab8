"""onnxruntime's operators on weights that are quantized in blocks and packed into bytes."""

import ml_dtypes
import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import DType, Network, Size, Value, dims, dtypes
from onnx2trt_layers.quantization.forms import float_product
from onnx2trt_layers.quantization.products import MatrixProduct
from onnx2trt_layers.quantization.tables import gather_rows

from ..math._matrices import check_addend
from ._blocks import dequantize_blocks, split_bytes
from ._scales import MICROSOFT, check_scale

_CODE_TYPES = {2: np.dtype(ml_dtypes.uint2), 4: np.dtype(ml_dtypes.uint4), 8: dtypes.UINT8}


@converter("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    net: Network,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` is the least precision that A may be given, and it keeps its own."""
    if weight_prepacked:
        raise Unsupported(
            "its weights are laid out for one of onnxruntime's own kernels",
            hint="Use the model from before it was prepacked",
        )
    if g_idx is not None:
        raise Unsupported(
            "the deprecated input g_idx is not supported", hint="Quantize without reordering"
        )
    if min(K, N, block_size) < 1:
        raise Invalid(f"K {K}, N {N} and block_size {block_size} must be positive")
    if b.size == 0:  # An omitted projection.
        y = layers.full(net, (*a.shape[:-1], N), 0, a.dtype)
    else:
        blocks = dims.ceil_divide(K, block_size)
        codes = _codes(_rows("B", b, N, blocks * block_size * bits // 8), bits, K)
        scales = _rows("scales", scales, N, blocks)
        if zero_points is None:
            zero_points = net.constant(1 << bits - 1, dtypes.FLOAT32)
        elif dtypes.is_integer(zero_points.dtype):
            packed = _rows("zero_points", zero_points, N, dims.ceil_divide(blocks * bits, 8))
            zero_points = _codes(packed, bits, blocks)
        else:
            zero_points = _rows("zero_points", zero_points, N, blocks)
        codes, scales, zero_points = (
            layers.transpose(v, [1, 0]) if v.rank else v for v in (codes, scales, zero_points)
        )
        weights = _dequantized(codes, scales, zero_points, 0, block_size, a.dtype)
        y = float_product(MatrixProduct(), a, weights)
    if bias is None:
        return y
    check_addend(bias, y.shape)
    return y + layers.cast(bias, y.dtype)


@converter("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    net: Network,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if block_size < 1:
        raise Unsupported(f"block_size {block_size} is not supported", hint="Quantize in blocks")
    axis, length = data.axis(gather_axis), data.shape[data.axis(gather_axis)]
    inside, along = layers.clip(indices, -length, length - 1), data.axis(quantize_axis)

    def dequantized(data: Value, scales: Value, zero: Value | None, along: int) -> Value:
        default_zero = 0
        if data.dtype == dtypes.UINT8:
            data, default_zero = _codes(data, bits, None), 1 << bits - 1
            zero = None if zero is None else _codes(zero, bits, scales.shape[-1])
        zero = net.constant(default_zero, dtypes.FLOAT32) if zero is None else zero
        return _dequantized(data, scales, zero, along, block_size, scales.dtype)

    parts = [data, scales, *([] if zero_points is None else [zero_points])]
    has_rows = all(part.rank == data.rank and part.shape[axis] == length for part in parts)
    if axis < along and has_rows and data.dtype == dtypes.UINT8:  # Widen only the picked rows.
        data, scales, *zero = (gather_rows(part, inside, axis) for part in parts)
        rows = dequantized(data, scales, next(iter(zero), None), along + indices.rank - 1)
    else:
        rows = layers.gather(dequantized(data, scales, zero_points, along), inside, axis)
    # Unlike Gather, it gives zeros for an index that is out of range.
    ones = [1] * (rows.rank - axis - indices.rank)
    valid = layers.reshape(layers.equal(inside, indices), (*indices.shape, *ones))
    return layers.select(valid, rows, 0)


def _rows(name: str, x: Value, rows: int, columns: Size) -> Value:
    reason = f"{name} has the shape {list(x.shape)}, but needs {rows} rows of {columns} elements"
    x.net.require(dims.equal(x.size, rows * columns), reason)
    return layers.reshape(x, (rows, columns))


def _codes(packed: Value, bits: int, count: Size | None) -> Value:
    """The first `count` codes of each row of bytes."""
    if bits not in _CODE_TYPES:
        raise Unsupported(f"bits must be 2, 4 or 8, not {bits}", hint="Quantize to one of those")
    codes = layers.reinterpret(split_bytes(packed, bits), _CODE_TYPES[bits])
    codes = layers.reshape(codes, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))
    if count is None:
        return codes
    packed.net.require(dims.at_most(count, codes.shape[-1]), f"{packed} holds too few codes")
    return layers.narrow(codes, -1, 0, count)


def _dequantized(
    codes: Value, scales: Value, zero: Value, axis: int, block_size: int, dtype: DType
) -> Value:
    if not scales.is_all(0):  # Adapters start out as zeros.
        check_scale("the scale", scales, prunable=True)
    scales, zero = layers.cast(scales, dtypes.FLOAT32), layers.cast(zero, dtypes.FLOAT32)
    return dequantize_blocks(codes, scales, zero, axis, block_size, dtype)
