"""The replay knows only TensorRT, so it must reproduce networks that another converter made."""

import numpy as np
import onnx
import pytest

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.bench.peer import parsed
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.replay import Replay
from tests.support.graphs import Graph, single
from tests.support.harness import trt

data = Graph(seed=5).data
IMAGE = (2, 4, 5, 6)


def dynamic_reshape():
    g = Graph(17)
    x = g.input(IMAGE, (3, 4, 2, 7))
    shape = g.op("Concat", g.op("Shape", x, end=2), [-1], axis=0)
    return g.finish(g.op("Softmax", g.op("Unsqueeze", g.op("Reshape", x, shape), [1])))


def round_trip(scale, **attributes):
    g = Graph()
    parameters = np.abs(scale) / 50, np.zeros(scale.shape, np.int8)
    quantized = g.op("QuantizeLinear", g.input(IMAGE), *parameters, **attributes)
    return g.finish(g.op("DequantizeLinear", quantized, *parameters, **attributes))


CASES = {
    "quantize": round_trip(np.float32(1)),
    "quantize_per_axis": round_trip(np.float32([1, 2, 3, 4, 5]), axis=2),
    "deconv": single(
        "ConvTranspose",
        IMAGE,
        data((4, 3, 3, 2)),
        data((6,)),
        group=2,
        strides=[2, 3],
        pads=[1, 0, 2, 1],
    ),
    "deconv_same": single(
        "ConvTranspose", IMAGE, data((4, 3, 3, 3)), strides=[2, 2], auto_pad="SAME_UPPER"
    ),
    "deconv_1d": single("ConvTranspose", (1, 4, 7), data((4, 2, 3)), dilations=[2]),
    "conv": single(
        "Conv", IMAGE, data((6, 2, 3, 2)), data((6,)), group=2, pads=[1, 0, 2, 1], dilations=[1, 2]
    ),
    "conv_same": single("Conv", IMAGE, data((3, 4, 2, 3)), strides=[2, 2], auto_pad="SAME_LOWER"),
    "transpose": single("Transpose", IMAGE, perm=[2, 0, 3, 1]),
    "depth_to_space": single("DepthToSpace", IMAGE, blocksize=2),
    "dynamic_reshape": dynamic_reshape(),
    **{
        f"pad_{mode}": single("Pad", IMAGE, [0, 1, 2, 0, 1, 0, 3, 2], mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "gather": single("Gather", IMAGE, [[1, -1]], axis=2),
    "gather_elements": single("GatherElements", (3, 4), [[1, 3], [0, 0], [2, 1]], axis=1),
    "gather_nd": single("GatherND", IMAGE, [[[1, 2]], [[3, 0]]], batch_dims=1),
    "slice": single("Slice", IMAGE, [4, 1], [0, 99], [2, 3], [-2, 2]),
    "gemm": single("Gemm", (3, 4), data((5, 4)), data((5,)), transB=1, alpha=0.5),
    "batch_norm": single("BatchNormalization", IMAGE, *data((3, 4)), np.abs(data((4,)))),
    "prelu": single("PRelu", IMAGE, data((4, 1, 1))),
    "reduce": single("ReduceMean", IMAGE, [1, 3], keepdims=0),
}


@pytest.mark.parametrize("name", CASES)
def test_replay_of_the_parsers_network(name):
    model, feeds = CASES[name]
    model = onnx.shape_inference.infer_shapes(model)
    reference = Reference(load_model(model))
    with parsed(trt, model) as definition:
        for feed in feeds:
            outputs = Replay(trt, definition).run(feed)
            for output, expected in reference.run(feed).items():
                np.testing.assert_allclose(outputs[output], expected, atol=1e-5, strict=True)
