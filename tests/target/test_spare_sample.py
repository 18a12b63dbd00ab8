"""No convolution may give one pixel of one sample, as that would spoil the calls after it."""

import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.profiles import ShapeRequest
from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.harness import target

HALVING = "Conv<strides=[2,2], pads=[1,1,1,1]>"
CONSTANTS = """int64[1] zero={0}, int64[1] one={1}, int64[1] last={-1}, int64[2] sides={2,3},
    int64[8] shift={-1,0,0,0,1,0,0,0}, int64[1] start={-9999}, float[4] twice={1,1,2,2},
    int64[2] rows={-1,32}, float step={0.05}, int8 level={0}, int64 trips={2}"""
#: What may stand between two convolutions, from `a` to `b`.
BETWEEN = {
    "nothing": "b = Identity(a)",
    "gate": "m = GlobalAveragePool(a) s = Sigmoid(m) b = Mul(a, s)",
    "split": "l, r = Split<axis=1>(a) n = Neg(l) b = Concat<axis=1>(r, n)",
    "resize": "b = Resize(a, , twice)",
    "linear": "t = Transpose<perm=[0,2,3,1]>(a) p = MatMul(t, v) b = Transpose<perm=[0,3,1,2]>(p)",
    "as rows": "s = Shape(a) r = Reshape(a, rows) p = MatMul(r, v) b = Reshape(p, s)",
    "quantized": "q = QuantizeLinear(a, step, level) b = DequantizeLinear(q, step, level)",
    "sum of the batch": "m = ReduceSum(a, zero) b = Add(a, m)",
    "softmax of the batch": "b = Softmax<axis=0>(a)",
    "shifted batch": "s = Pad(a, shift) b = Add(a, s)",
    "reversed batch": "b = Slice(a, last, start, zero, last)",
    "joined batch": "n = Neg(a) b = Concat<axis=0>(a, n)",
    "size of the batch": "s = Shape<end=1>(a) n = Cast<to=1>(s) b = Mul(a, n)",
    "loop": """b = Loop(trips, , a) <body = turn(int64 i, bool go, float[?,32,?,?] s)
        => (bool on, float[?,32,?,?] t) { on = Identity(go) t = Conv<pads=[1,1,1,1]>(s, w, c) }>""",
}
SHAPES = [(1, 32, 3, 4), (1, 32, 9, 9), (1, 32, 1, 1), (2, 32, 2, 2), (3, 32, 20, 24)]


def backbone(between="nothing", axes="N,32,H,W"):
    data = Graph().data
    return parse(
        f"""(float[{axes}] x) => (float[?,?,?,?] y, float[?,?,?,?] a) <{CONSTANTS}> {{
            a = {HALVING}(x, w, c) {BETWEEN[between]} y = {HALVING}(b, w, c)
        }}""",
        w=data((32, 32, 3, 3)) / 16,
        v=data((32, 32)) / 4,
        c=data((32,)),
    )


def lowered_for(model, **shapes):
    return lower(target, load_model(model), ShapeRequest.of(**shapes), (), Attempt())


def convolved_shapes(lowered, feeds):
    net, shapes = lowered.net, []
    hooks = {
        layer.get_output(0).name: lambda array: shapes.append(array.shape) or array
        for layer in net.producers.values()
        if net.kind_of(layer) == "CONVOLUTION"
    }
    return lowered.replay(feeds, hooks), shapes


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("between", BETWEEN)
def test_results_stay_the_same_and_no_convolution_gives_one_pixel(between, batch):
    model = backbone(between, f"{batch},32,H,W")
    lowered, reference = lowered_for(model), Reference(load_model(model))
    for shape in SHAPES[:3] if batch == 1 else SHAPES:
        feeds = {"x": Graph().data(shape)}
        found, shapes = convolved_shapes(lowered, feeds)
        assert all(n * height * width > 1 for n, _, height, width in shapes)
        for name, expected in reference.run(feeds).items():
            np.testing.assert_allclose(found[name], expected, atol=1e-4, rtol=1e-4, strict=True)
    assert lowered.build()


@pytest.mark.parametrize("shape", [(1, 32, 5, 4), (2, 32, 1, 1)])
def test_other_calls_do_no_more_work(shape):
    _, shapes = convolved_shapes(lowered_for(backbone()), {"x": Graph().data(shape)})
    assert [each[0] for each in shapes] == [shape[0]] * 2


def slices_of_floats(lowered):
    net = lowered.net
    slices = (layer for layer in net.producers.values() if net.kind_of(layer) == "SLICE")
    return sum(layer.get_output(0).dtype.name == "FLOAT" for layer in slices)


@pytest.mark.parametrize("between", ["nothing", "resize", "linear", "as rows"])
def test_it_is_added_at_the_input_and_dropped_at_the_outputs_alone(between):
    assert slices_of_floats(lowered_for(backbone(between))) == 3


def test_ranges_that_never_give_one_pixel_get_none():
    assert slices_of_floats(lowered_for(backbone(), min_shapes={"x": (1, 32, 5, 1)})) == 0
    assert slices_of_floats(lowered_for(backbone(axes="2,32,H,W"))) == 0


def test_a_fixed_batch_stays_fixed_in_the_outputs():
    definition = lowered_for(backbone(axes="1,32,H,W")).net.definition
    outputs = [definition.get_output(index) for index in range(2)]
    assert [(y.name, y.shape[0]) for y in outputs] == [("y", 1), ("a", 1)]


def test_a_shortcut_of_one_tap_gets_it_too():
    model = parse(
        "(float[N,32,H,W] x) => (float[?,?,?,?] y) { y = Conv<strides=[2,2]>(x, w, c) }",
        w=Graph().data((32, 32, 1, 1)),
        c=Graph().data((32,)),
    )
    _, shapes = convolved_shapes(lowered_for(model), {"x": Graph().data((1, 32, 2, 2))})
    assert shapes == [(2, 32, 1, 1)]


def test_a_static_convolution_stays_static():
    model = parse(
        f"""(float[1,32,H,W] x) => (float[?,?,?,?] y) <int64[4] sizes={{1,32,6,6}}> {{
            a = {HALVING}(x, w) b = Resize(a, , , sizes) y = {HALVING}(b, w)
        }}""",
        w=Graph().data((32, 32, 3, 3)),
    )
    _, shapes = convolved_shapes(lowered_for(model), {"x": Graph().data((1, 32, 2, 2))})
    assert shapes == [(2, 32, 1, 1), (1, 32, 3, 3)]


def test_sides_that_an_input_gives_count_by_its_values():
    lowered = lowered_for(
        parse(
            "(float[1,32,1,1] x, int64[2] sides) => (float[?,?,?,?] y)"
            f"{{ e = Expand(x, sides) y = {HALVING}(e, w) }}",
            w=Graph().data((32, 32, 3, 3)),
        )
    )
    for sides, samples in ([2, 2], 2), ([2, 3], 1):
        feeds = {"x": Graph().data((1, 32, 1, 1)), "sides": np.int64(sides)}
        assert convolved_shapes(lowered, feeds)[1][0][0] == samples


@pytest.mark.gpu
@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("between", BETWEEN)
def test_larger_calls_are_right_after_a_tiny_one(between, batch):
    model = backbone(between, f"{batch},32,H,W")
    engine, reference = o2t.convert(model, verify=False), Reference(load_model(model))
    for shape in SHAPES[:3] if batch == 1 else SHAPES:
        feeds = {"x": Graph().data(shape)}
        found = engine.run(feeds, cuda_graph=True)["y"]
        np.testing.assert_allclose(found, reference.run(feeds)["y"], atol=0.1, rtol=0.01)
