"""Blocked quantization: one scale and zero point for each run of elements along an axis."""

from collections.abc import Callable

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.network import Array, Value, dims, dtypes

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
    filling = [blocks * block_size - length if i == axis else 0 for i in range(x.rank)]
    padded = layers.pad(x, [0] * x.rank, filling)
    result = apply(layers.reshape(padded, (*before, blocks, block_size, *after)), scale, zero)
    return layers.narrow(layers.reshape(result, padded.shape), axis, 0, length)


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
