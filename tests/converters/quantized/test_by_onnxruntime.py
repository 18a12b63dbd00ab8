"""One float model of many operators, in each quantized form that onnxruntime offers."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as q

from tests.support.graphs import Graph
from tests.support.harness import check_with_ties

Type = q.QuantType


def float_model():
    g = Graph()
    x = g.input((1, 3, 12, 10), (2, 3, 12, 10))

    def conv(x, *shape, **attributes):
        weights = g.data(shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        return g.op("Conv", x, weights, g.data(shape[:1]), **attributes)

    x = g.op("Relu", conv(x, 8, 3, 3, 3, pads=[1] * 4))
    x = g.op("MaxPool", g.op("Pad", x, [0, 0, 1, 1] * 2), kernel_shape=[2, 2], strides=[2, 2])
    y = g.op("LeakyRelu", conv(x, 8, 1, 3, 3, group=8, pads=[1] * 4))
    x = g.op("Add", x, g.op("Mul", y, g.op("Sigmoid", y)))
    x = g.op("Concat", g.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4), y, axis=1)
    x = g.op("Resize", x, None, np.float32([1, 1, 2, 2]))
    x = g.op("Resize", conv(x, 8, 16, 1, 1), None, np.float32([1, 1, 2, 1.5]), mode="linear")
    x = g.op("Mul", *g.op("Split", x, [4, 4], axis=1, outputs=2))
    x = g.op("ConvTranspose", x, g.data((4, 6, 2, 2)) / 2, strides=[2, 2])
    rows = g.op("MatMul", g.op("Transpose", x, perm=[0, 2, 3, 1]), g.data((6, 5)))
    pooled = g.op("Flatten", g.op("GlobalAveragePool", x))
    logits = g.op("Gemm", pooled, g.data((7, 6)), g.data((7,)), transB=1)
    model, feeds = g.finish(rows, g.op("Softmax", logits))
    return onnx.shape_inference.infer_shapes(model), feeds


class Calibration:
    def __init__(self, feeds):
        self._feeds = iter(feeds[:1] * 2)

    def get_next(self):
        return next(self._feeds, None)


SYMMETRIC = {"per_channel": True, "extra_options": {"ActivationSymmetric": True}}


@pytest.mark.parametrize(
    ("form", "activations", "weights", "options"),
    [
        ("QOperator", Type.QUInt8, Type.QUInt8, {}),
        ("QOperator", Type.QUInt8, Type.QInt8, {"per_channel": True}),
        ("QOperator", Type.QInt8, Type.QInt8, SYMMETRIC),
        ("QDQ", Type.QInt8, Type.QInt8, {}),
        ("QDQ", Type.QUInt8, Type.QUInt8, {"per_channel": True}),
        ("QDQ", Type.QInt8, Type.QInt8, SYMMETRIC),
        ("QDQ", Type.QUInt16, Type.QInt4, {"extra_options": {"UseQDQContribOps": True}}),
    ],
)
def test_static(form, activations, weights, options, tmp_path):
    (model, feeds), path = float_model(), tmp_path / "quantized.onnx"
    types = {"activation_type": activations, "weight_type": weights}
    q.quantize_static(model, path, Calibration(feeds), q.QuantFormat[form], **types, **options)
    check_with_ties(onnx.load(path), feeds)


@pytest.mark.parametrize("weights", [Type.QInt8, Type.QUInt8])
def test_dynamic(weights, tmp_path):
    (model, feeds), path = float_model(), tmp_path / "quantized.onnx"
    q.quantize_dynamic(model, path, weight_type=weights)
    check_with_ties(onnx.load(path), feeds)
