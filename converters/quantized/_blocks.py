"""Blocked quantization: one scale and zero point for each run of elements along an axis."""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement.padding import pad_axis
from onnx2trt_layers.network import Array, DType, Value, dims, dtypes
from onnx2trt_layers.quantization.levels import Scaled, levels_of
from onnx2trt_layers.quantization.weight_matrices import Blocks

from ._scales import uniform


def blockwise(
    apply: Callable[[Value, Value, Value], Value],
    x: Value,
    scale: Value,
    zero: Value,
    axis: int,
    block_size: int,
) -> Value:
    """Gives the blocks an axis of their own, so that the parameters broadcast and stay small."""
    axis = x.axis(axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks = dims.ceil_divide(length, block_size)
    expected = (*before, blocks, *after)

    def per_block(name: str, parameter: Value) -> Value:
        reason = (
            f"{name} has the shape {list(parameter.shape)}, but blocks of {block_size} along "
            f"axis {axis} of {x} need {list(expected)}"
        )
        if parameter.rank != x.rank:
            raise Invalid(reason)
        for found, right in zip(parameter.shape, expected, strict=True):
            x.net.require(dims.equal(found, right), reason)
        return layers.unsqueeze(parameter, [axis + 1])

    scale = per_block("the scale", scale)
    zero = uniform(per_block("the zero point", zero)) if zero.rank else zero
    padded = pad_axis(x, axis, 0, blocks * block_size - length)
    result = apply(layers.reshape(padded, (*before, blocks, block_size, *after)), scale, zero)
    return layers.narrow(layers.reshape(result, padded.shape), axis, 0, length)


def dequantize_blocks(
    codes: Value, scale: Value, zero: Value, axis: int, block_size: int, dtype: DType
) -> Value:
    """`scale` and `zero` are float32. A product may read the codes of a constant matrix."""

    def apply(x: Value, scale: Value, zero: Value) -> Value:
        return Scaled(levels_of(x, zero), scale).real(dtype)

    make = partial(blockwise, apply, codes, scale, zero, axis, block_size)
    axis = codes.axis(axis)
    if codes.array is None or scale.array is None or zero.array is None or codes.rank != 2:
        return make()
    covered = tuple(n * block_size if i == axis else n for i, n in enumerate(scale.shape))
    if covered != codes.shape or zero.shape not in ((), scale.shape):
        return make()
    zeros = np.broadcast_to(zero.array, scale.array.shape)
    return codes.net.defer(dtype, codes.shape, make, Blocks(codes.array, scale.array, zeros, axis))


def split_bytes(packed: Value, bits: int) -> Value:
    """The fields of each byte, lowest first, along a new last axis."""
    if packed.dtype != dtypes.UINT8:
        raise Invalid(f"packed data must be uint8, not {packed.dtype.name}")
    fields = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return look_up(fields.astype(np.uint8), packed)


def look_up(table: Array, codes: Value) -> Value:
    return layers.gather(
        codes.net.constant(table), layers.cast(codes, dtypes.INT32), 0, in_range=True
    )
