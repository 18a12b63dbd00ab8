"""A call that leaves a convolution one pixel must not spoil the calls after it."""

import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.one_pixel import gives_one_pixel
from onnx2trt_layers.runtime.plan_tag import ONE_PIXEL, find_tag, read_tag
from tests.support.files import parse
from tests.support.graphs import Graph

HALVING = "Conv<strides=[2,2], pads=[1,1,1,1]>"


def backbone(axes="N,32,H,W"):
    return parse(
        f"(float[{axes}] x) => (float[?,?,?,?] y) {{ a = {HALVING}(x, w) y = {HALVING}(a, w) }}",
        w=Graph().data((32, 32, 3, 3)) / 16,
    )


def limits_of(model, **options):
    return read_tag(find_tag(o2t.convert(model, verify=False, **options).plan)).get(ONE_PIXEL)


@pytest.mark.parametrize(
    ("shape", "is_tiny"),
    [((1, 1, 1), True), ((1, 4, 4), True), ((2, 4, 4), False), ((1, 5, 4), False)],
)
def test_the_plan_tells_which_calls_are_tiny(shape, is_tiny):
    x = np.zeros((shape[0], 32, *shape[1:]))
    assert gives_one_pixel(limits_of(backbone()), {"x": x}, ()) is is_tiny


def test_ranges_that_never_give_one_pixel_have_no_limits():
    assert limits_of(backbone(), min_shapes={"x": (1, 32, 5, 1)}) is None
    assert limits_of(backbone("2,32,H,W")) is None


def test_sides_that_an_input_gives_are_limited_by_its_values():
    model = parse(
        "(float[1,32,1,1] x, int64[2] sides) => (float[?,?,?,?] y)"
        f"{{ e = Expand(x, sides) y = {HALVING}(e, w) }}",
        w=Graph().data((32, 32, 3, 3)),
    )
    limits = limits_of(model)
    assert gives_one_pixel(limits, {"sides": np.int64([2, 2])}, {"sides"})
    assert not gives_one_pixel(limits, {"sides": np.int64([2, 3])}, {"sides"})


@pytest.mark.gpu
def test_larger_calls_are_right_after_a_tiny_one():
    engine, reference = o2t.convert(backbone(), verify=False), Reference(load_model(backbone()))
    for shape in (1, 32, 3, 4), (2, 32, 20, 24), (1, 32, 2, 2), (1, 32, 9, 9):
        feeds = {"x": Graph().data(shape)}
        found = engine.run(feeds, cuda_graph=True)["y"]
        np.testing.assert_allclose(found, reference.run(feeds)["y"], atol=0.05)
