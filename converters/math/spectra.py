"""Fourier transforms and the mel filter bank."""

from collections.abc import Sequence
from typing import TypeVar

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.layers.math.fourier import fourier, real_inverse_fourier
from onnx2trt_layers.lowering import Ints, Sizes, converter
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes

Number = TypeVar("Number", bound=Size)

_MEL_KNEE_HERTZ = 700


@converter("DFT", since=17)
def dft(
    net: Network,
    x: Value,
    dft_length: Sizes | None = None,
    axis: Ints | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Value:
    _check_parts(x)
    along = x.axis(-2 if axis is None else _only(axis, "axis"))
    if along == x.rank - 1:
        raise Invalid("the last axis holds real and imaginary parts, and cannot be transformed")
    order = list(range(x.rank))
    order[along], order[-2] = order[-2], along
    signal = layers.transpose(x, order)
    length: Size
    if dft_length is not None:
        length = _only(dft_length, "dft_length")
    else:
        length = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    if inverse and onesided:
        result = real_inverse_fourier(signal, length)
    else:
        result = fourier(signal, length, _bins(length, onesided), inverse=bool(inverse))
    return layers.transpose(result, order)


@converter("STFT", since=17)
def stft(
    net: Network,
    signal: Value,
    frame_step: Sizes,
    window: Value | None = None,
    frame_length: Sizes | None = None,
    *,
    onesided: int,
) -> Value:
    if signal.rank == 2:  # PyTorch exports real signals without their last axis.
        signal = layers.unsqueeze(signal, [2])
    _check_parts(signal)
    if signal.rank != 3:
        raise Invalid(f"the signal must be [batch, samples, 1 or 2], not {list(signal.shape)}")
    samples, step = signal.shape[1], _only(frame_step, "frame_step")
    length = samples if frame_length is None else _only(frame_length, "frame_length")
    if window is not None:
        if frame_length is not None:
            reason = f"the window has {window.size} samples, but a frame has {length}"
            net.require(dims.equal(window.size, length), reason)
        length = window.size
    net.require_at_least(step, 1, "frame_step must be positive")
    net.require_at_least(length, 1, "frame_length must be positive")
    net.require_at_least(samples - length, 0, f"the signal is shorter than a frame of {length}")
    starts = layers.arange(net, (samples - length) // step + 1, dtypes.INT32) * step
    positions = layers.along(starts, 0, 2) + layers.arange(net, length, dtypes.INT32)
    frames = layers.gather(signal, positions, 1, in_range=True)
    if window is not None:
        frames = frames * layers.along(window, 2, 4)
    return fourier(frames, length, _bins(length, onesided))


def _check_parts(x: Value) -> None:
    if x.rank < 2 or x.static(-1, "whether the signal is complex") not in (1, 2):
        raise Invalid(f"the last axis of the signal {list(x.shape)} must have size 1 or 2")


def _bins(length: Size, onesided: int) -> Size:
    return length // 2 + 1 if onesided else length


def _only(items: Sequence[Number], what: str) -> Number:
    if len(items) != 1:
        raise Invalid(f"{what} must be one number, not {len(items)}")
    return items[0]


@converter("MelWeightMatrix", since=17)
def mel_weight_matrix(
    net: Network,
    num_mel_bins: Sizes,
    dft_length: Sizes,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: int,
) -> Value:
    """Triangles whose corners are evenly spaced in mels, then rounded down to whole bins."""
    bands, length = _only(num_mel_bins, "num_mel_bins"), _only(dft_length, "dft_length")
    net.require_at_least(bands, 0, "num_mel_bins must not be negative")
    net.require_at_least(length, 1, "dft_length must be positive")
    # float64 keeps constant corners on the right side of a bin's edge.
    rate, low, high, corner_count, periods = (
        layers.cast(layers.reshape(number, ()), dtypes.FLOAT64)
        for number in (
            sample_rate,
            lower_edge_hertz,
            upper_edge_hertz,
            net.constant(bands + 2),
            net.constant(length + 1),
        )
    )
    low, high = (layers.unary("LOG", hertz / _MEL_KNEE_HERTZ + 1) for hertz in (low, high))
    mels = low + layers.arange(net, bands + 2, dtypes.FLOAT64) * ((high - low) / corner_count)
    hertz = (layers.unary("EXP", mels) - 1) * _MEL_KNEE_HERTZ
    corners = layers.unary("FLOOR", hertz * periods / rate)
    left, centre, right = (layers.narrow(corners, 0, start, bands) for start in range(3))
    bins = layers.along(layers.arange(net, length // 2 + 1, dtypes.FLOAT64), 0, 2)
    widths = layers.maximum(layers.select(bins < centre, centre - left, right - centre), 1)
    weights = layers.maximum(1 - layers.unary("ABS", bins - centre) / widths, 0)
    return layers.cast(weights, element_type(output_datatype, "output_datatype"))
