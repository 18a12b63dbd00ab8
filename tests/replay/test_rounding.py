import numpy as np

from onnx2trt_layers.replay.rounding import rounded_to_float16


def test_rounding_to_float16_is_numpys_at_every_value_and_tie():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    halves = np.sort(halves[np.isfinite(halves)])
    ties = (halves[1:] + halves[:-1]) / 2
    beside = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    every = np.concatenate([halves, ties, *beside, np.float32([7e4, np.inf, np.nan, 1e-30])])
    with np.errstate(all="ignore"):
        for values in (every, every[np.abs(every) < 2**15]):
            expected = values.astype(np.float16).astype(np.float32)
            assert rounded_to_float16(values).tobytes() == expected.tobytes()
