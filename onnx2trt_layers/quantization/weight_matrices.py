"""Products of floats with a matrix of weights that the plan holds in 4 or 8 bits.

*Fused*: TensorRT widens the weights inside the product's kernel, which is fastest for a few rows.
*Separate*: a kernel of its own widens them first, which is fastest for many.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.layers.math.matmul import matmul_by_rows, require_product
from onnx2trt_layers.layers.movement.shuffle import Shuffle
from onnx2trt_layers.layers.networks import trial_build
from onnx2trt_layers.network import Array, DType, Network, Size, Value, dims, dtypes
from onnx2trt_layers.network.choices import BY_PROFILE, FUSED, SLOWER, Form
from onnx2trt_layers.quantization.levels import known_scaled
from onnx2trt_layers.quantization.native_layers import (
    INT4,
    MIN_COMPACT_ELEMENTS,
    compact_floats,
    dequantize_layer,
)
from onnx2trt_layers.target import faults

NARROW_WEIGHTS = "narrow weights"
#: Up to this many rows, the fused kernel is the faster one.
_FEW_ROWS = 64
_FUSED_BLOCKS = (128, 64, 32)
#: Scales that differ by more would leave too few bits in the sums of the largest.
_SCALE_SPAN = 2**8


@dataclass(frozen=True, eq=False)
class Blocks:
    """The origin of the constant matrix `(codes - zero) * scale`.

    `scale` and `zero` have an element for each of the equal blocks along `axis`.
    """

    codes: Array
    scale: Array
    zero: Array
    axis: int

    def transposed(self) -> Blocks:
        return Blocks(self.codes.T, self.scale.T, self.zero.T, 1 - self.axis)

    @property
    def size(self) -> int:
        return int(self.codes.shape[self.axis] // self.scale.shape[self.axis])

    def centred(self) -> Blocks:
        """With the signed codes that TensorRT takes."""
        stored = INT4 if dtypes.bits(self.codes.dtype) <= 4 else dtypes.INT8
        middle = (
            1 << dtypes.bits(self.codes.dtype) - 1 if dtypes.is_unsigned(self.codes.dtype) else 0
        )
        codes = (self.codes.astype(np.int16) - middle).astype(np.int8).astype(stored, order="C")
        return replace(self, codes=codes, zero=self.zero - middle)


def narrow_product(x: Value, weights: Value) -> Value | None:
    """`x @ weights`, or None if those are no large matrix in 8 bits or fewer."""
    blocks = blocks_of(weights)
    if blocks is None or blocks.axis != 0 or x.rank == 0 or x.array is not None or x.size == 0:
        return None
    inner, columns = blocks.codes.shape
    is_float = dtypes.is_float(blocks.codes.dtype)
    fits = dtypes.bits(blocks.codes.dtype) <= 8 and not (is_float and blocks.zero.any())
    if not fits or blocks.codes.size < MIN_COMPACT_ELEMENTS or inner % 16 or columns % 2:
        return None
    if x.dtype not in (dtypes.FLOAT32, *dtypes.HALVES) or not _holds(x.dtype, blocks.scale):
        return None
    require_product(x, weights)
    rows = dims.product(x.shape[:-1])
    flat, by_rows = layers.reshape(x, [rows, inner]), blocks.transposed()
    product = (
        _separate(flat, by_rows) if is_float else _choose(x, blocks, rows)(flat, by_rows.centred())
    )
    return layers.reshape(product, [*x.shape[:-1], columns])


def blocks_of(weights: Value) -> Blocks | None:
    origin = weights.origin
    if isinstance(origin, Blocks):
        return origin
    if weights.rank != 2:
        return None
    if isinstance(origin, Shuffle) and isinstance(origin.source.origin, Blocks):
        return origin.source.origin.transposed() if origin.shape is None else None
    if (scaled := known_scaled(weights)) is None or (codes := scaled.levels.stored()) is None:
        return None
    scale, zero = scaled.scale.array, scaled.levels.zero.array
    if scale is None or zero is None:
        return None
    array = codes.constant("the weights")
    for axis, shape in enumerate([(1, array.shape[1]), (array.shape[0], 1)]):
        if all(a.ndim == 0 or a.shape[axis] == 1 for a in (scale, zero)):
            return Blocks(array, np.broadcast_to(scale, shape), np.broadcast_to(zero, shape), axis)
    return None


def _holds(dtype: DType, scale: Array) -> bool:
    """Whether the scales survive in the type of the product. Beside the others, a few may not."""
    error = np.abs(dtypes.convert(dtypes.convert(scale, dtype), dtypes.FLOAT32) - scale)
    return bool(
        error.sum() <= np.abs(scale).sum() * 2.0 ** (-10 if dtype == dtypes.FLOAT16 else -7)
    )


def _choose(x: Value, blocks: Blocks, rows: Size) -> Callable[[Value, Blocks], Value]:
    net, unfit = x.net, _why_not_fused(x, blocks)
    is_static = isinstance(rows, int)
    few = rows <= _FEW_ROWS if isinstance(rows, int) else x.rank > 2 and x.shape[-2] == 1
    varies = (NARROW_WEIGHTS, net.label) in net.attempt.for_few_tokens
    forms: list[Form[Callable[[Value, Blocks], Value]]] = [
        Form(FUSED, _fused, unfit, None if few else SLOWER),
        Form(
            BY_PROFILE,
            partial(_fused, many=dims.less(_FEW_ROWS, rows)),
            unfit or ("its rows are fixed" if is_static else None),
            None if varies else SLOWER,
        ),
        Form("separate", _separate),
    ]
    return net.choose(NARROW_WEIGHTS, *forms, tunable=(FUSED, "separate"))


def _why_not_fused(x: Value, blocks: Blocks) -> str | None:
    if x.dtype == dtypes.FLOAT32 and x.net.target.has(faults.NARROW_WEIGHTS_IN_FP32):
        return faults.NARROW_WEIGHTS_IN_FP32.warning
    if dtypes.bits(blocks.codes.dtype) <= 4:
        if not any(blocks.size % size == 0 for size in _FUSED_BLOCKS):
            return f"blocks of {blocks.size} have no fused kernel"
        return None if x.net.target.has(int4_blocks) else "this TensorRT has no such kernel"
    if blocks.scale.shape[0] != 1:
        return "blocks of 8-bit weights have no fused kernel"
    low, high = np.abs(blocks.scale).min(), np.abs(blocks.scale).max()
    return None if 2.0**-20 <= low >= high / _SCALE_SPAN else "the scales are too far apart"


def _fused(x: Value, w: Blocks, many: Size = 0) -> Value:
    """`w` has a row for each column of the product. Where `many` is 1, it is widened first."""
    net, (columns, inner) = x.net, w.codes.shape
    after = None
    if w.codes.dtype == INT4:
        size = next(size for size in _FUSED_BLOCKS if w.size % size == 0)
        scale = np.repeat(w.scale, w.size // size, 1)
    else:  # Only one scale for all is fused, so a power of two stands in.
        scale = np.exp2(np.floor(np.log2(np.abs(w.scale).min())))
        after = net.constant(w.scale[:, 0] / scale, x.dtype)
    rows = _dequantized(net, w.codes, scale, x.dtype)
    # A whole turn changes nothing. TensorRT drops the slice, and fuses, where a profile makes it 0.
    rows = layers.strided_slice(rows, [many * columns, 0], rows.shape, mode="WRAP")
    product = matmul_by_rows(x, rows)
    product = product if after is None else product * after
    if not w.zero.any():
        return product
    # TensorRT has no zero points. Each takes its block's sum of `x` off the product.
    means = layers.reduce("AVG", layers.reshape(x, [x.shape[0], inner // w.size, w.size]), [2])
    offsets = net.constant(w.zero * w.scale * w.size, x.dtype)
    if x.shape[0] == 1:  # One kernel then serves both sums.
        return product - layers.reduce("SUM", layers.unsqueeze(means, [1]) * offsets, [2])
    return product - layers.matmul(means, layers.transpose(offsets, [1, 0]))


def _separate(x: Value, w: Blocks) -> Value:
    net, (columns, inner) = x.net, w.codes.shape
    count = max(inner // w.size, 2)  # With one block, TensorRT would fuse.
    scale, zero = (np.broadcast_to(a, (columns, count))[..., None] for a in (w.scale, w.zero))
    codes, split = w.codes, (columns, count, inner // count)
    # The other layout is a little faster for many rows, and far slower for few.
    are_many = isinstance(x.shape[0], int) and x.shape[0] > _FEW_ROWS
    if is_turned := are_many and dtypes.is_integer(codes.dtype):
        scale, zero = (a.transpose(1, 2, 0) for a in (scale, zero))
        codes, split = codes.T, (count, inner // count, columns)
    if dtypes.is_float(codes.dtype):
        floats = net.constant(dtypes.convert(codes, dtypes.FLOAT32))
        levels = layers.reshape(layers.cast(compact_floats(floats, codes.dtype), x.dtype), split)
    else:
        levels = layers.reshape(_dequantized(net, codes, np.ones(()), x.dtype), split)
    levels = levels - net.constant(zero, x.dtype) if zero.any() else levels
    weights = layers.reshape(levels * net.constant(scale, x.dtype), codes.shape)
    return layers.matmul(x, weights) if is_turned else matmul_by_rows(x, weights)


def _dequantized(net: Network, codes: Array, scale: Array, dtype: DType) -> Value:
    stored, scales = net.stored_constant(codes), net.constant(scale, dtype)
    return dequantize_layer(stored, scales, codes.shape, 1 if scale.ndim else None)


@trial_build
def int4_blocks(net: Network) -> Value:
    """With the smallest blocks, and the negative scales that onnxruntime's quantizer writes."""
    rows = _dequantized(net, np.ones((64, 64), INT4), np.full((64, 2), -0.5), dtypes.FLOAT16)
    return matmul_by_rows(net.add_input("x", dtypes.FLOAT16, (1, 64)), rows)
