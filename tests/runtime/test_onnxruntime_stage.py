import numpy as np
import pytest

from onnx2trt_layers import EngineError
from onnx2trt_layers.runtime.onnxruntime_stage import Session
from tests.support.files import parse


def test_a_run_can_be_given_a_time_limit():
    model = parse(
        """(int64 n, float[1] x) => (float[1] y) {
            y = Loop(n, "", x) <body = g (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
                d = Identity(c) w = Neg(v)
            }>
        }"""
    ).SerializeToString()
    x = np.float32([2])
    assert Session(model, seconds=60)({"n": np.array(3), "x": x})["y"] == -x
    with pytest.raises(EngineError, match="terminate"):
        Session(model, seconds=0.05)({"n": np.array(2**62), "x": x})
