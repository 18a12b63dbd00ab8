"""How GroupQueryAttention stores keys and values: as they are, or in 8 or 4 bits."""

from __future__ import annotations

from dataclasses import dataclass

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.network import DType, Value, dims, dtypes
from onnx2trt_layers.quantization.native_layers import FP8, INT4
from onnx2trt_layers.quantization.rounding import quantize

from ..quantized._blocks import split_bytes

#: By the cache's type, that of its levels. A byte holds two of 4 bits, each plus 8.
_LEVELS = {dtypes.INT8: dtypes.INT8, dtypes.UINT8: INT4, FP8: FP8}


@dataclass(frozen=True)
class CacheFormat:
    dtype: DType
    levels: DType | None = None
    scale: Value | None = None

    @classmethod
    def of(
        cls, new: Value, past: Value | None, kind: str, scale: Value | None, bits: int
    ) -> CacheFormat:
        if kind == "NONE":
            return cls(new.dtype)
        stored = (dtypes.UINT8 if bits == 4 else dtypes.INT8) if past is None else past.dtype
        levels = _LEVELS.get(stored)
        if scale is None or levels is None or bits not in (0, dtypes.bits(levels)):
            raise Invalid(
                "a quantized cache needs a scale, and int8 or float8 for 8 bits or uint8 for 4"
            )
        shape = [] if kind == "PER_TENSOR" else [1, new.shape[1], 1, new.shape[3]]
        reason = f"the scale {scale} does not fit a {kind} cache of {new}"
        new.net.require(dims.equal(scale.size, dims.product(shape)), reason)
        return cls(new.dtype, levels, layers.cast(layers.reshape(scale, shape), dtypes.FLOAT32))

    def stored(self, x: Value) -> Value:
        if self.levels is None or self.scale is None:
            return x
        levels = quantize(x, self.scale, x.net.constant(0, dtypes.FLOAT32), self.levels)
        if self.levels != INT4:
            return levels
        codes, pairs = layers.cast(levels, dtypes.INT32) + 8, x.shape[3] // 2
        x.net.require(dims.equal(x.shape[3], 2 * pairs), "a 4-bit cache needs an even head size")
        low, high = (layers.narrow(codes, 3, start, pairs, 2) for start in (0, 1))
        return layers.reinterpret(low + high * 16, dtypes.UINT8)

    def real(self, cache: Value) -> Value:
        if self.scale is None:
            return cache
        if self.levels == INT4:
            codes = layers.reshape(split_bytes(cache, 4), [*cache.shape[:3], 2 * cache.shape[3]])
            cache = layers.cast(codes, dtypes.FLOAT32) - 8
        return layers.cast(layers.cast(cache, dtypes.FLOAT32) * self.scale, self.dtype)
