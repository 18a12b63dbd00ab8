"""DequantizePacked, for the GGUF formats whose blocks hold 32 elements."""

from collections.abc import Callable

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dims, dtypes

from ._blocks import look_up, split_bytes

_BLOCK = 32
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# Twice the values of float4_e2m1, so that they are whole; the scale is halved to match.
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(blocks: Value, offset: int) -> Value:
    """The little-endian float16 at `offset`. TensorRT cannot reinterpret bits, but can gather."""
    low, high = (layers.cast(layers.narrow(blocks, 1, offset + i, 1), np.int32) for i in (0, 1))
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    return look_up(dtypes.convert(halves, dtypes.FLOAT32), low + high * 256)


def _nibbles(blocks: Value) -> Value:
    """The last 16 bytes hold the first 16 codes in their low halves, and the rest in the high."""
    pairs = split_bytes(layers.narrow(blocks, 1, blocks.shape[1] - 16, 16), 4)
    return layers.reshape(layers.transpose(pairs, [0, 2, 1]), (blocks.shape[0], _BLOCK))


def _four_bits(blocks: Value) -> Value:
    return layers.cast(_nibbles(blocks), np.float32)


def _five_bits(blocks: Value) -> Value:
    """The four bytes before the nibbles hold each code's fifth bit."""
    bits = split_bytes(layers.narrow(blocks, 1, blocks.shape[1] - 20, 4), 1)
    fifth = layers.cast(layers.reshape(bits, (blocks.shape[0], _BLOCK)), np.float32)
    return _four_bits(blocks) + fifth * 16


def _eight_bits(blocks: Value) -> Value:
    codes = layers.narrow(blocks, 1, blocks.shape[1] - _BLOCK, _BLOCK)
    return layers.cast(layers.cast(codes, np.int8), np.float32)


def _iq4_nl(blocks: Value) -> Value:
    return _half(blocks, 0) * look_up(np.array(_IQ4_LEVELS, np.float32), _nibbles(blocks))


def _mxfp4(blocks: Value) -> Value:
    scales = np.exp2(np.arange(256) - 128.0).astype(np.float32)
    scale = look_up(scales, layers.narrow(blocks, 1, 0, 1))
    return scale * look_up(np.array(_DOUBLED_FP4, np.float32), _nibbles(blocks))


#: For each format, the bytes in a block, and the float32 elements of a matrix of blocks.
_FORMATS: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "gguf:q4_0": (18, lambda b: _half(b, 0) * (_four_bits(b) - 8)),
    "gguf:q4_1": (20, lambda b: _half(b, 0) * _four_bits(b) + _half(b, 2)),
    "gguf:q5_0": (22, lambda b: _half(b, 0) * (_five_bits(b) - 16)),
    "gguf:q5_1": (24, lambda b: _half(b, 0) * _five_bits(b) + _half(b, 2)),
    "gguf:q8_0": (34, lambda b: _half(b, 0) * _eight_bits(b)),
    "gguf:q8_1": (36, lambda b: _half(b, 0) * _eight_bits(b)),
    "gguf:iq4_nl": (18, _iq4_nl),
    "gguf:mxfp4": (17, _mxfp4),
}


@converter("DequantizePacked", since=29)
def dequantize_packed(
    net: Network, x: Value, *, format: str, shape: list[int], output_dtype: int
) -> Value:
    dtype = element_type(output_dtype, "output_dtype")
    if not shape or min(shape) < 0:
        raise Invalid(f"shape {shape} must have one or more sizes, none of them negative")
    if format not in _FORMATS:
        raise Unsupported(
            f"the format '{format}' is not supported", hint=f"Use one of {', '.join(_FORMATS)}"
        )
    if shape[-1] % _BLOCK:
        raise Invalid(f"the last size of {shape} must be a multiple of {_BLOCK}")
    (size, decode), count = _FORMATS[format], dims.product(shape) // _BLOCK
    reason = f"the shape {shape} takes {count * size} bytes in {format}, not {x.size}"
    net.require(dims.equal(x.size, count * size), reason)
    if count == 0:
        return layers.full(net, shape, 0, dtype)
    return layers.cast(layers.reshape(decode(layers.reshape(x, (count, size))), shape), dtype)
