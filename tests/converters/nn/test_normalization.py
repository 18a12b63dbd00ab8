import numpy as np
import pytest

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.bench.peer import parsed
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.replay import Replay
from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, layer_kinds, layers_of, refusal, trt


def batch_parameters(g, shape, dtype=np.float32):
    return [*(g.data(shape, dtype) for _ in range(3)), np.abs(g.data(shape, dtype))]


@pytest.mark.parametrize("dtype", FLOATS)
def test_batch_normalization(dtype):
    g = Graph()
    outputs = []
    for spatial in ((), (5,), (4, 5), (2, 4, 5)):
        x = g.input((2, 3, *spatial), (4, 3, *(n + 1 for n in spatial)), dtype=dtype)
        outputs.append(g.op("BatchNormalization", x, *batch_parameters(g, 3, dtype), epsilon=0.1))
    fed = map(g.input, batch_parameters(g, 3, dtype))
    check(*g.finish(*outputs, g.op("BatchNormalization", x, *fed)))


def test_batch_normalization_is_one_scale_layer():
    case = single("BatchNormalization", (2, 3, 4, 5), *batch_parameters(Graph(), 3))
    assert layer_kinds(check(*case)) == ["SCALE"]


def test_batch_normalization_of_each_position():
    parameters = batch_parameters(Graph(), (3, 4))
    check(*single("BatchNormalization", (2, 3, 4), *parameters, spatial=0, opset=7))


def test_batch_normalization_in_training():
    g = Graph()
    operands = g.input((2, 3, 4, 5)), *map(g.input, batch_parameters(g, 3))
    check(*g.finish(*g.op("BatchNormalization", *operands, training_mode=1, outputs=3)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_layer_and_rms_normalization(dtype):
    g = Graph(23)
    x = g.input((2, 3, 4, 5), (1, 6, 4, 5), dtype=dtype)
    row, plane = g.data(5, dtype), g.data((4, 5), dtype)
    outputs = [
        *g.op("LayerNormalization", x, row, -row, epsilon=0.1, outputs=3),
        g.op("LayerNormalization", x, g.input(plane), plane, axis=2),
        g.op("LayerNormalization", x, row, axis=-2),
        g.op("LayerNormalization", x, plane, row),
        g.op("LayerNormalization", x, row, axis=1),
        g.op("LayerNormalization", g.input((5,), dtype=dtype), row),
        g.op("RMSNormalization", x, row, epsilon=0.1),
        g.op("RMSNormalization", x, plane, axis=2),
    ]
    check(*g.finish(*outputs))


def test_layer_normalization_is_one_layer_even_on_a_dynamic_axis():
    g = Graph()
    x = g.input((2, 3, 8), (1, 4, 9))
    model, feeds = g.finish(g.op("LayerNormalization", x, g.data(8), g.data(8), epsilon=0.25))
    lowered = check(model, feeds[:1])
    assert layer_kinds(lowered) == ["NORMALIZATION"]
    (layer,) = layers_of(lowered, "NORMALIZATION")
    assert (layer.axes, layer.epsilon) == (0b100, 0.25)


def test_simplified_layer_normalization():
    check(*single("SimplifiedLayerNormalization", (2, 3, 8), Graph().data(8), outputs=2, opset=17))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("spatial", [(5,), (4, 5), (2, 3, 4)])
def test_instance_and_group_normalization(dtype, spatial):
    g = Graph()
    x = g.input((2, 6, *spatial), (1, 6, *(n + 2 for n in spatial)), dtype=dtype)
    scale, bias = g.data(6, dtype), g.operand(g.data(6, dtype), len(spatial) == 3)
    groups = [g.op("GroupNormalization", x, scale, bias, num_groups=n) for n in (1, 2, 6)]
    check(*g.finish(*groups, g.op("InstanceNormalization", x, scale, bias, epsilon=0.1)))


def test_group_normalization_without_spatial_axes():
    g = Graph()
    check(*single("GroupNormalization", (3, 8), g.data(8), g.data(8), num_groups=2))


def test_parameters_per_group_in_opset_18():
    g = Graph()
    x, scale, bias = g.data((2, 6, 5)), g.data(2), g.data(2)
    grouped = x.reshape(2, 2, -1)
    normal = (grouped - grouped.mean(2, keepdims=True)) / grouped.std(2, keepdims=True)
    y = (normal * scale[:, None] + bias[:, None]).reshape(x.shape)
    case = single("GroupNormalization", x, scale, bias, num_groups=2, epsilon=1e-12, opset=18)
    check(*case, expected=[[y]])


def test_the_statistics_of_halves_do_not_overflow():
    g = Graph(23)
    x = g.input((g.data((2, 4, 3, 64)) * 400).astype(np.float16))
    row, channels = g.data(64, np.float16), g.data(4, np.float16)
    outputs = [
        g.op("LayerNormalization", x, row, row),
        g.op("RMSNormalization", x, row),
        g.op("InstanceNormalization", x, channels, channels),
        g.op("GroupNormalization", x, channels, channels, num_groups=2),
        g.op("LpNormalization", x),
        g.op("LRN", x, size=3),
    ]
    check(*g.finish(*outputs))


def test_lp_and_mean_variance_normalization():
    g = Graph()
    data = g.data((2, 3, 4, 5))
    data[0, :, 1] = 0
    x = g.input(data, (3, 3, 2, 2))
    norms = [g.op("LpNormalization", x, p=p, axis=axis) for p in (1, 2) for axis in (1, -1)]
    standard = [g.op("MeanVarianceNormalization", x, axes=axes) for axes in (None, [2, 3])]
    check(*g.finish(*norms, *standard))


@pytest.mark.parametrize(
    ("shape", "size", "native"), [((2, 7, 3, 4), 5, 1), ((2, 7, 3, 4), 4, 0), ((2, 7, 3), 3, 0)]
)
def test_local_response_normalization(shape, size, native):
    x = Graph().data(shape)
    windows = [x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(7)]
    squares = np.stack([np.sum(window**2, 1) for window in windows], 1)
    y = x / (1.5 + 2 / size * squares) ** 0.6
    lowered = check(*single("LRN", x, size=size, alpha=2.0, beta=0.6, bias=1.5), expected=[[y]])
    assert len(layers_of(lowered, "LRN")) == native


def test_the_replay_reads_the_parsers_layers_as_onnxruntime_reads_the_model():
    g = Graph()
    x = g.input((2, 6, 4, 5))
    scale, bias = g.data(6), g.data(6)
    model, (feed,) = g.finish(
        g.op("BatchNormalization", x, *batch_parameters(g, 6)),
        g.op("LayerNormalization", x, g.data((4, 5)), g.data((4, 5)), axis=2),
        g.op("InstanceNormalization", x, scale, bias),
        g.op("GroupNormalization", x, scale, bias, num_groups=2),
        g.op("LRN", x, size=3, alpha=2.0),
        g.op("PRelu", x, g.data(5)),
        g.op("Selu", x, alpha=0.5, gamma=3.0),
        g.op("CumSum", x, 1, exclusive=1, reverse=1),
        *g.op("TopK", x, [2], axis=2, largest=0, outputs=2),
    )
    expected = Reference(load_model(model)).run(feed)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = 7 if expected[output.name].dtype == np.int64 else 1
    with parsed(trt, model) as definition:
        for name, actual in Replay(trt, definition).run(feed).items():
            np.testing.assert_allclose(actual, expected[name], 1e-4, 1e-5, err_msg=name)


ONES = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("BatchNormalization", (2, 3), *[ONES] * 4), "4 elements for 3 channels"),
        (single("BatchNormalization", (2, 4), *[ONES] * 4, outputs=5, opset=9), "training mode"),
        (single("GroupNormalization", (2, 4, 3), ONES, ONES, num_groups=3), "do not split"),
        (single("InstanceNormalization", (4,), ONES, ONES), "a channel axis"),
        (single("LayerNormalization", (2, 3), ONES), "do not broadcast"),
        (single("LpNormalization", (2, 3), p=3), "p must be 1 or 2"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)
