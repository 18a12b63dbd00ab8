import ml_dtypes
import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.runtime.signature import typed_feeds
from tests.support.files import parse


def typed(given, dtype):
    return typed_feeds({"x": given}, {"x": np.dtype(dtype)})["x"]


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ([300, -1], np.uint8),
        (-1, np.uint64),
        ([[1], [2**31]], np.int32),
        ((2**63,), np.int64),
        ([2**70], np.int64),
        ([8], ml_dtypes.int4),
        ([2], np.bool_),
        ([0.5], np.int32),
        ([1e5], np.float16),
        ([-1e39], np.float32),
        (1e39, np.float32),
        ([1.0, np.inf], ml_dtypes.float8_e4m3fn),
        ([100.0], ml_dtypes.float4_e2m1fn),
        ([[1], [2, 3]], np.float32),
    ],
)
def test_numbers_that_the_type_cannot_hold_are_refused(given, dtype):
    with pytest.raises(o2t.UsageError, match="input 'x'"):
        typed(given, dtype)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ([0, 255], np.uint8),
        ([2**64 - 1, 1], np.uint64),
        ([-8, 7], ml_dtypes.int4),
        ([1, 0], np.bool_),
        ([True], np.int32),
        ([], np.int64),
        ([0.5, -np.inf, 65504], np.float16),
    ],
)
def test_numbers_that_fit_get_the_type(given, dtype):
    array = typed(given, dtype)
    assert (array.dtype, array.tolist()) == (dtype, given)


def test_a_float_may_round_to_the_limit():
    assert typed(-3.4028235e38, np.float32) == np.finfo(np.float32).min
    assert typed([65510.0], np.float16).tolist() == [65504]


def test_the_backend_and_the_samples_refuse_them_too():
    from onnx2trt_layers import backend

    model = parse("(uint8[2] x) => (uint8[2] y) { y = Identity(x) }")
    with pytest.raises(o2t.UsageError, match="holds 0 to 255, not -1"):
        backend.run_model(model, [[300, -1]])
    with pytest.raises(o2t.UsageError, match="holds 0 to 255, not 300"):
        o2t.convert(model, inputs={"x": [300, 1]})
