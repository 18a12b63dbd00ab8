import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import BF16, Graph, single
from tests.support.harness import check, for_all, layers_of, refusal
from tests.support.tf32 import replay_in_tf32


def numpy_dft(x, length=None, axis=-2, inverse=0, onesided=0):
    signal = x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
    axis %= x.ndim
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None].astype(x.dtype)
    transform = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    spectrum = transform(signal.real if onesided else signal, length, axis)
    return np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype)


def check_dft(shapes, length=None, axis=-2, dtype=np.float32, **flags):
    g = Graph(20)
    x = g.input(*shapes, dtype=dtype)
    model, feeds = g.finish(g.op("DFT", x, length, axis, **flags))
    expected = [[numpy_dft(feed[x], length, axis, **flags)] for feed in feeds]
    return check(model, feeds, expected=expected)


@st.composite
def transforms(draw):
    inverse, onesided = draw(st.integers(0, 1)), draw(st.integers(0, 1))
    parts = 1 + inverse if onesided else draw(st.integers(1, 2))
    shapes = [(2, 7, 6, parts), (3, 4, 9, parts)][: draw(st.integers(1, 2))]
    length, axis = draw(st.sampled_from([None, 1, 5, 12])), draw(st.sampled_from([0, 1, -2]))
    return shapes, length, axis, {"inverse": inverse, "onesided": onesided}


@for_all(transforms(), 20)
def test_dft(case):
    *arguments, flags = case
    check_dft(*arguments, **flags)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_half_precision(dtype):
    check_dft([(2, 48, 1)], dtype=dtype, onesided=1)


@pytest.mark.parametrize(
    ("samples", "parts", "flags"),
    [
        (16000, 1, {"onesided": 1}),
        (1031, 2, {"inverse": 1}),  # A prime.
        (2 * 521, 1, {}),
        (1025, 2, {"inverse": 1, "onesided": 1}),
    ],
)
def test_long_transforms_keep_small_weights(samples, parts, flags):
    lowered = check_dft([(1, samples, parts), (2, samples, parts)], **flags)
    weights = sum(np.prod(tuple(layer.shape)) for layer in layers_of(lowered, "CONSTANT"))
    assert weights < 400_000


def test_length_fed_at_run_time():
    g = Graph(17)
    x, length = g.input((2, 9, 2)), g.input(np.int64(4), np.int64(13))
    model, feeds = g.finish(g.op("DFT", x, length))
    check(model, feeds, expected=[[numpy_dft(feed[x], feed[length])] for feed in feeds])


def test_tf32_does_not_bury_quiet_bins():
    turns = np.arange(400) / 400 * 2 * np.pi
    tones = (np.cos(7 * turns) + 1e-5 * np.cos(90 * turns)).astype(np.float32).reshape(1, 400, 1)
    model, (feed,) = single("DFT", tones, opset=17, onesided=1)
    lowered = check(model, [feed], expected=[[numpy_dft(tones, onesided=1)]])
    (spectrum,) = replay_in_tf32(lowered, feed).values()
    assert np.abs(spectrum - numpy_dft(tones, onesided=1)).max() < 5e-4
    assert spectrum[0, 90, 0] == pytest.approx(200 * 1e-5, rel=0.02)


@pytest.mark.parametrize(
    ("parts", "window", "fed", "onesided"),
    [(1, True, False, 1), (1, False, True, 1), (2, True, True, 0), (1, False, False, 0)],
)
def test_stft(parts, window, fed, onesided):
    g = Graph(17)
    x, taper = g.input((2, 45, parts), (1, 12, parts)), g.data((12,))
    framing = [g.operand(taper, fed)] if window else [None, g.operand(12, fed)]
    model, feeds = g.finish(g.op("STFT", x, g.operand(5, fed), *framing, onesided=onesided))

    def expected(signal):
        frames = np.stack([signal[:, n : n + 12] for n in range(0, signal.shape[1] - 11, 5)], 1)
        return [numpy_dft(frames * taper[:, None] if window else frames, onesided=onesided)]

    check(model, feeds, expected=[expected(feed[x]) for feed in feeds])


def test_stft_of_a_signal_without_its_last_axis():
    check(*single("STFT", (2, 40), 4, None, 16, opset=17))


def test_the_reference_is_exact_enough_for_any_length():
    g = Graph(17)
    x = g.input((1, 1000, 1))
    check(*g.finish(g.op("STFT", x, 160, g.data(400)), g.op("DFT", x)))


def test_a_signal_shorter_than_a_frame_is_refused():
    assert "shorter than a frame" in refusal(*single("STFT", (1, 8, 1), 4, None, 16, opset=17))


@pytest.mark.parametrize(
    ("bands", "length", "edges", "fed"),
    [(80, 400, (0.0, 8000.0), False), (40, 512, (20.0, 7600.0), False), (8, 64, (90.0, 7e3), True)],
)
def test_mel_weight_matrix(bands, length, edges, fed):
    g = Graph(17)
    settings = [g.operand(n, fed) for n in (bands, length, 16000, *map(np.float32, edges))]
    weights = g.op("MelWeightMatrix", *settings)
    check(*g.finish(g.op("MatMul", g.input((3, length // 2 + 1)), weights), weights))
