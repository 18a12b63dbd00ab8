"""Looks rows up in tables of bytes, such as quantized embeddings, without widening the table."""

import numpy as np

from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.indexing.gather import gather
from onnx2trt_layers.layers.movement.shuffle import reshape, unsqueeze
from onnx2trt_layers.limits import MAX_RANK
from onnx2trt_layers.network import Value, dtypes
from onnx2trt_layers.quantization.levels import Scaled, known_scaled, levels_of
from onnx2trt_layers.quantization.native_layers import MIN_COMPACT_ELEMENTS

_BYTES = (dtypes.INT8, dtypes.UINT8)


def gather_rows(x: Value, indices: Value, axis: int) -> Value:
    """As `gather`. Of a dequantized constant, it dequantizes only what it picks."""
    scaled = known_scaled(x)
    if scaled is None or not scaled.is_per_tensor or scaled.levels.dtype not in _BYTES:
        return _gather_bytes(x, indices, axis)
    if (table := scaled.levels.stored()) is None:
        return gather(x, indices, axis)
    picked = levels_of(_gather_bytes(table, indices, axis), scaled.levels.zero)
    return Scaled(picked, scaled.scale).real(x.dtype)


def _gather_bytes(x: Value, indices: Value, axis: int) -> Value:
    """TensorRT gathers from no 8-bit constant, so a large one is stored four bytes to an int32."""
    table, axis = x.array, x.axis(axis)
    if (
        table is None
        or indices.array is not None
        or x.dtype not in _BYTES
        or table.size < MIN_COMPACT_ELEMENTS
        or table.shape[-1] % 4
        or axis == x.rank - 1
        or x.rank + indices.rank > MAX_RANK
    ):
        return gather(x, indices, axis)
    low, _ = dtypes.integer_range(x.dtype)
    unsigned = np.ascontiguousarray(table).view(np.uint8) ^ np.uint8(-low)
    words = gather(x.net.constant(unsigned.view("<i4")), indices, axis)
    shifted = unsqueeze(words, [-1]) // 256 ** np.arange(4)
    fields = reshape(shifted - shifted // 256 * 256, (*words.shape[:-1], table.shape[-1]))
    return reinterpret(fields + low if low else fields, x.dtype)
