import math

import numpy as np

from onnx2trt_layers.replay.pointwise import _erf


def test_erf_is_right_to_the_last_digits_of_float32():
    sizes = np.concatenate([np.linspace(0, 6, 60_001), np.geomspace(1e-30, 1e30, 601), [np.inf]])
    x = np.float32([*sizes, *-sizes, np.nan])
    expected = np.array([math.erf(value) for value in x])
    np.testing.assert_allclose(_erf(x), expected, rtol=4e-7)
