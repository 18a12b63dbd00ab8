import numpy as np
import onnx
import pytest

from onnx2trt_layers import UsageError, backend
from tests.support.files import parse

DEVICES = ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)]
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
TWO_OUTPUTS = parse(
    "(float[N,3] x, int64[K] i) => (int64[2] z, float[N,K] y)"
    "{ y = Gather<axis=1>(x, i) z = Shape(x) }"
)


@pytest.mark.parametrize("device", DEVICES)
def test_lists_and_dicts_at_any_shape(device):
    prepared = backend.prepare(TWO_OUTPUTS, device)
    shape, picked = prepared.run([X, np.array([2, -3])])
    np.testing.assert_array_equal(shape, [2, 3], strict=True)
    np.testing.assert_array_equal(picked, X[:, [2, 0]], strict=True)
    large = np.tile(X, (900, 1))
    np.testing.assert_array_equal(
        prepared.run({"i": np.array([1]), "x": large})["y"], large[:, 1:2]
    )


@pytest.mark.parametrize("device", DEVICES)
def test_inputs_that_feed_shapes_or_must_be_constant(device):
    model = parse(
        "(float[2,3] x, int64[2] s, int64[1] a) => (float[] y)"
        "{ r = Reshape(x, s) y = Unsqueeze(r, a) }"
    )
    prepared = backend.prepare(model, device)
    for shape, axis in [([3, 2], 0), ([1, -1], 2), ([6, 1], 2), ([3, 2], 0)]:
        (y,) = prepared.run([X, np.array(shape), np.array([axis])])
        np.testing.assert_array_equal(y, np.expand_dims(X.reshape(shape), axis), strict=True)


def test_run_node():
    (y,) = backend.run_node(onnx.helper.make_node("Transpose", ["x"], ["y"]), [X])
    np.testing.assert_array_equal(y, X.T)


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ([X], "Got 1 inputs"),
        ({"x": X}, "'i' is missing"),
        ({"x": X, "i": [0], "j": [0]}, "no input 'j'"),
        ([X.astype(np.float64), [0]], "must be float32, not float64"),
        ([X.T, [0]], "does not fit 'x'"),
        ([X, [3]], "out of bounds"),
    ],
)
def test_wrong_inputs(feeds, cause):
    with pytest.raises(UsageError, match=cause):
        backend.prepare(TWO_OUTPUTS, "CPU").run(feeds)


def test_devices():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
    with pytest.raises(UsageError, match="'CUDA' or 'CPU'"):
        backend.prepare(TWO_OUTPUTS, "TPU")
