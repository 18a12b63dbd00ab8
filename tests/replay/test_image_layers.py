"""The replay of pools, resizes, grid samples and scatters, on networks that the parser made."""

import numpy as np
import pytest
from onnx import TensorProto

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.bench.peer import parsed
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.replay import Replay
from tests.support.graphs import Graph, single
from tests.support.harness import trt

IMAGE = (2, 3, 7, 8)
GRID = Graph().data((2, 4, 5, 2))
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2]}
POOLS = [
    {"pads": [1, 0, 2, 1]},
    {"auto_pad": "SAME_UPPER"},
    {"auto_pad": "SAME_LOWER"},
    {"pads": [1, 0, 0, 0], "ceil_mode": 1},
]


def assert_replays(kind, model, feeds):
    (expected,) = Reference(load_model(model)).run(feeds[0]).values()
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT  # The parser needs it.
    with parsed(trt, model) as definition:
        replay = Replay(trt, definition)
        assert kind in [step.kind for step in replay.structure.steps]
        (found,) = replay.run(feeds[0]).values()
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("padding", POOLS, ids=str)
def test_pools(padding):
    assert_replays("POOLING", *single("MaxPool", IMAGE, **WINDOW, **padding))
    for counts in (0, 1):
        case = single("AveragePool", IMAGE, count_include_pad=counts, **WINDOW, **padding)
        assert_replays("POOLING", *case)


@pytest.mark.parametrize(
    "transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize(
    "method",
    [
        *(
            {"nearest_mode": m}
            for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        ),
        {"mode": "linear"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
        {"mode": "cubic"},
    ],
    ids=str,
)
def test_resizes(method, transform):
    """The ratios are powers of two, so that no tie depends on how a position is rounded."""
    for target in ([None, [2, 3, 1, 16]], [[1.0, 1.0, 2.0, 0.5]]):
        attributes = {"coordinate_transformation_mode": transform, **method}
        assert_replays("RESIZE", *single("Resize", (2, 3, 4, 8), None, *target, **attributes))


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_samples(mode, padding_mode):
    for corners in (0, 1):
        attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": corners}
        assert_replays("GRID_SAMPLE", *single("GridSample", IMAGE, GRID, **attributes))


def test_scatters():
    updates = np.float32([[1, 2], [3, 4]])
    assert_replays("SCATTER", *single("ScatterND", (3, 4, 2), [[2, 1], [0, 3]], updates))
    assert_replays("SCATTER", *single("ScatterElements", (3, 4), [[2, 1], [0, 3]], updates, axis=1))
