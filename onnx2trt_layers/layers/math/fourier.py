"""Discrete Fourier transforms as matrix products.

A signal is [..., samples, parts], with one part if it is real and two if it is complex. Short
transforms are one product with their basis. Long ones are split into short ones, so the weights
grow with the length and not with its square.
"""

import math

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import OverLimit
from onnx2trt_layers.layers.math.matmul import full_precision_matmul
from onnx2trt_layers.layers.movement.slice import stack
from onnx2trt_layers.limits import MAX_GROWN_ELEMENTS
from onnx2trt_layers.network import Array, Network, Size, Value, dims, dtypes

MAX_DIRECT_LENGTH = 512


def fourier(x: Value, length: Size, bins: Size, *, inverse: bool = False) -> Value:
    """The first `bins` bins of the transform of `x`, cut or padded with zeros to `length`."""
    x.net.require_at_least(length, 1, "the length of a Fourier transform must be positive")
    signal = layers.cast(_at_most(x, length), dtypes.FLOAT32)
    *outer, samples, parts = signal.shape
    rows = layers.reshape(signal, [dims.product(outer), samples, parts])
    spectrum = _transform(rows, length, bins, 1 if inverse else -1)
    if inverse:
        spectrum = spectrum / _as_float(x.net, length)
    return layers.cast(layers.reshape(spectrum, [*outer, bins, 2]), x.dtype)


def real_inverse_fourier(x: Value, length: Size) -> Value:
    """The real signal whose spectrum starts with `x`, and is symmetric."""
    half = layers.cast(_at_most(x, length // 2 + 1), dtypes.FLOAT32)
    bins = layers.along(layers.arange(x.net, half.shape[-2]), 0, 2)
    mirrored = (bins > 0) & (bins * 2 < length)  # These stand for their conjugates too.
    signal = fourier(layers.select(mirrored, half * 2, half), length, length, inverse=True)
    return layers.cast(layers.narrow(signal, -1, 0, 1), x.dtype)


def _at_most(x: Value, samples: Size) -> Value:
    return layers.narrow(x, -2, 0, dims.minimum(x.shape[-2], samples))


def _padded(x: Value, length: int) -> Value:
    return layers.pad(x, [0, 0, 0], [0, length - x.shape[1], 0])


def _as_float(net: Network, size: Size) -> Value:
    return layers.cast(net.constant(size), dtypes.FLOAT32)


def _transform(x: Value, length: Size, bins: Size, sign: int) -> Value:
    """[rows, at most `length`, parts] to [rows, bins, 2]. `sign` is that of the exponent."""
    if not isinstance(length, int):
        return _direct(x, length, bins, sign)
    if length <= MAX_DIRECT_LENGTH:  # With a fixed number of samples the basis is a constant.
        return _direct(x if isinstance(x.shape[1], int) else _padded(x, length), length, bins, sign)
    factor = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if factor == 1:
        spectrum = _bluestein(_padded(x, length), length, sign)
    else:
        spectrum = _cooley_tukey(_padded(x, length), length // factor, factor, sign)
    return layers.narrow(spectrum, 1, 0, bins)


def _direct(x: Value, length: Size, bins: Size, sign: int) -> Value:
    rows, samples, parts = x.shape
    cos, sin = _roots(x.net, samples, bins, length, sign)
    blocks = [stack([cos, sin], -1)]
    if parts == 2:
        blocks.append(stack([-sin, cos], -1))
    basis = layers.reshape(stack(blocks, 1), [samples * parts, bins * 2])
    # TF32 would bury every bin that is some 70 dB below the loudest in rounding noise.
    product = full_precision_matmul(layers.reshape(x, [rows, samples * parts]), basis)
    return layers.reshape(product, [rows, bins, 2])


def _cooley_tukey(x: Value, height: int, width: int, sign: int) -> Value:
    """Reads the signal as a matrix, and transforms its columns and then its rows."""
    rows, _, parts = x.shape
    columns = layers.transpose(layers.reshape(x, [rows, height, width, parts]), [0, 2, 1, 3])
    first = _transform(layers.reshape(columns, [rows * width, height, parts]), height, height, sign)
    twiddles = _roots(x.net, width, height, height * width, sign)
    turned = _complex_product(layers.reshape(first, [rows, width, height, 2]), *twiddles)
    lines = layers.reshape(layers.transpose(turned, [0, 2, 1, 3]), [rows * height, width, 2])
    second = layers.reshape(_transform(lines, width, width, sign), [rows, height, width, 2])
    return layers.reshape(layers.transpose(second, [0, 2, 1, 3]), [rows, height * width, 2])


def _bluestein(x: Value, length: int, sign: int) -> Value:
    """A transform of prime length is a convolution with a chirp, which any longer one can do."""
    if length > MAX_GROWN_ELEMENTS:
        reason = f"the prime factor {length} of its length is too large"
        raise OverLimit(reason, hint="Pad the signal to a power of two")
    size = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(sign * 1j * np.pi / length * (np.arange(length) ** 2 % (2 * length)))
    kernel = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    chirp_parts = _real_and_imaginary(x.net, chirp)
    spectrum = _transform(_complex_product(x, *chirp_parts), size, size, -1)
    filtered = _complex_product(spectrum, *_real_and_imaginary(x.net, np.fft.fft(kernel) / size))
    return _complex_product(_transform(filtered, size, length, 1), *chirp_parts)


def _roots(net: Network, rows: Size, columns: Size, length: Size, sign: int) -> list[Value]:
    """The real and imaginary parts of exp(sign * 2 pi i * row * column / length)."""
    if isinstance(rows, int) and isinstance(columns, int) and isinstance(length, int):
        turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
        return _real_and_imaginary(net, np.exp(sign * 2j * np.pi * turns))
    steps = layers.along(layers.arange(net, rows), 0, 2) * layers.arange(net, columns)
    steps -= (steps + length // 2) // length * length  # Large angles would lose their low bits.
    angles = layers.cast(steps, dtypes.FLOAT32) * (sign * math.tau) / _as_float(net, length)
    return [layers.unary("COS", angles), layers.unary("SIN", angles)]


def _real_and_imaginary(net: Network, numbers: Array) -> list[Value]:
    return [net.constant(part, dtypes.FLOAT32) for part in (numbers.real, numbers.imag)]


def _complex_product(x: Value, real: Value, imaginary: Value) -> Value:
    product = layers.narrow(x, -1, 0, 1) * stack([real, imaginary], -1)
    if x.shape[-1] == 1:
        return product
    return product + layers.narrow(x, -1, 1, 1) * stack([-imaginary, real], -1)
