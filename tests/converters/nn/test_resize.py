import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, for_all, layer_kinds, layers_of, refusal

TRANSFORMS = [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
TORCH_NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


@st.composite
def resizes(draw):
    g = Graph(19, draw(st.integers(0, 99)))
    mode = draw(st.sampled_from(["nearest", "linear", "cubic"]))
    transform = draw(st.sampled_from(TRANSFORMS))
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    types = FLOATS
    if mode == "nearest":
        attributes["nearest_mode"] = draw(st.sampled_from(ROUNDINGS))
        types = [*FLOATS, np.int8, np.uint8, np.int32]
    else:
        attributes["antialias"] = draw(st.sampled_from([0, 0, 1]))
    if mode == "cubic":
        attributes["cubic_coeff_a"] = draw(st.sampled_from([-0.75, -0.5]))
        attributes["exclude_outside"] = draw(st.integers(0, 1))
    shapes = [
        (2, 3, draw(st.integers(4, 9)), draw(st.integers(4, 9)))
        for _ in range(draw(st.integers(1, 2)))
    ]
    x = g.input(*shapes, dtype=draw(st.sampled_from(types)))
    roi = None
    if transform == "tf_crop_and_resize":
        roi = g.operand(np.float32([0.137, -0.211, 1.173, 0.719]), draw(st.booleans()))
        attributes["extrapolation_value"] = 7.0
    if draw(st.booleans()):
        target = [[draw(st.sampled_from([0.3, 0.5, 0.7, 1.5, 2.0, 2.6, 3.0])) for _ in range(2)]]
    else:
        sizes = [draw(st.sampled_from([1, 2, 3, 10, 12, 14])) for _ in range(2)]
        target = [None, g.operand(sizes, draw(st.booleans()))]
    return g.finish(g.op("Resize", x, roi, *target, axes=[2, 3], **attributes))


@for_all(resizes(), 30)
def test_any_attributes(case):
    check(*case)


@pytest.mark.parametrize(
    ("attributes", "scale", "expected"),
    [
        (TORCH_NEAREST, 2.0, ("NEAREST", "ASYMMETRIC")),
        (TORCH_NEAREST, 3.0, ("NEAREST", "HALF_PIXEL")),
        ({"mode": "linear"}, 2.0, ("LINEAR", "HALF_PIXEL")),
        ({"mode": "cubic", "exclude_outside": 1}, 3.0, ("CUBIC", "HALF_PIXEL")),
    ],
)
def test_whole_factors_are_one_layer_on_dynamic_sizes(attributes, scale, expected):
    g = Graph()
    x = g.input((1, 2, 5, 4), (2, 2, 3, 7))
    lowered = check(*g.finish(g.op("Resize", x, None, [1, 1, scale, scale], **attributes)))
    assert layer_kinds(lowered) == ["RESIZE"]
    (layer,) = layers_of(lowered, "RESIZE")
    assert (layer.resize_mode.name, layer.coordinate_transformation.name) == expected


def test_nearest_ties_that_the_layer_could_round_otherwise_are_gathered():
    x = np.arange(14, dtype=np.float32).reshape(1, 14)
    lowered = check(*single("Resize", x, None, None, [1, 46], **TORCH_NEAREST), exact=True)
    assert layer_kinds(lowered) == ["GATHER"]


def test_nearest_to_the_size_of_another_input():
    g = Graph()
    x = g.input((1, 2, 14, 5), (1, 2, 7, 26), (1, 2, 6, 6))
    other = g.input((1, 2, 46, 11), (1, 2, 2, 22), (1, 2, 12, 6))
    y = g.op("Resize", x, None, None, g.op("Shape", other), **TORCH_NEAREST)
    check(*g.finish(y), exact=True)


def test_a_scale_that_is_not_the_ratio_of_the_sizes_avoids_the_layer():
    lowered = check(*single("Resize", (1, 2, 5, 7), None, [1, 1, 1.5, 0.5], mode="linear"))
    assert not layers_of(lowered, "RESIZE")


@pytest.mark.parametrize("scale", [0.7, 1 / 3, 0.53, 0.59])
def test_dynamic_sizes_round_as_float32_does(scale):
    g = Graph()
    x = g.input(*((length,) for length in (9, 10, 100, 300, 700, 900, 1700)))
    check(*g.finish(g.op("Resize", x, None, [scale], **TORCH_NEAREST)), exact=True)


def test_cubic_corners_with_computed_sizes_are_one_layer():
    g = Graph()
    x = g.input((3, 1, 7, 10), (2, 1, 11, 6))
    sizes = g.op("Concat", g.op("Shape", x, end=2), [12, 9], axis=0)
    attributes = {"mode": "cubic", "coordinate_transformation_mode": "align_corners"}
    y = g.op("Resize", g.op("Transpose", x, perm=[0, 1, 3, 2]), None, None, sizes, **attributes)
    assert len(layers_of(check(*g.finish(y)), "RESIZE")) == 1


@pytest.mark.parametrize("transform", ["pytorch_half_pixel", "align_corners", "half_pixel"])
def test_an_output_of_one_pixel(transform):
    attributes = {"mode": "linear", "coordinate_transformation_mode": transform}
    check(*single("Resize", (1, 2, 5, 6), None, None, [1, 2, 1, 4], **attributes))


def test_antialiasing_a_dynamic_axis_that_grows():
    g = Graph()
    x = g.input((1, 2, 6, 9), (1, 2, 4, 4))
    check(*g.finish(g.op("Resize", x, None, [1, 1, 2.6, 0.5], mode="cubic", antialias=1)))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio_of_dynamic_sizes(policy):
    g = Graph()
    x = g.input((1, 2, 5, 8), (1, 2, 9, 4))
    attributes = {"mode": "linear", "axes": [3, 2], "keep_aspect_ratio_policy": policy}
    check(*g.finish(g.op("Resize", x, None, None, [7, 6], **attributes)))


@pytest.mark.parametrize(
    ("shape", "scales", "mode"),
    [
        ((2, 5), [1, 3], "linear"),
        ((1, 4, 5, 3), [1, 2, 2, 1], "linear"),
        ((1, 2, 3, 4, 5), [1, 1, 2, 0.5, 2], "linear"),
        ((2, 2, 3, 4), [2, 2, 1, 2], "nearest"),
    ],
)
def test_other_axes(shape, scales, mode):
    check(*single("Resize", shape, None, np.float32(scales), mode=mode))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    check(*single("Upsample", (1, 2, 3, 5), opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode))
    check(*single("Resize", (1, 2, 7, 5), [1, 1, 0.6, 2.5], opset=10, mode=mode))


def test_scales_computed_from_shapes():
    g = Graph(9)
    x = g.input((1, 2, 4, 8), (1, 2, 8, 2))
    scales = g.op("Div", [1.0, 2.0, 16.0, 12.0], g.op("Cast", g.op("Shape", x), to=1))
    check(*g.finish(g.op("Upsample", x, scales)), exact=True)


@pytest.mark.parametrize(
    "attributes", [{}, {"mode": "linear"}, {"mode": "linear", "antialias": 1}], ids=str
)
def test_bytes(attributes):
    x = Graph().data((1, 2, 8, 6), np.uint8)
    lowered = check(*single("Resize", x, None, [1, 1, 0.5, 2], **attributes))
    assert layers_of(lowered, "RESIZE")


def test_a_channels_last_image_of_bytes():
    x = Graph().data((1, 23, 17, 3), np.uint8)
    check(*single("Resize", x, None, None, [1, 14, 30, 3], mode="linear"))


def test_scales_from_an_input_are_refused():
    g = Graph()
    y = g.op("Resize", g.input((1, 4)), None, g.input(np.float32([1, 2])))
    assert "cannot come from data" in refusal(*g.finish(y))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("Resize", (1, 4), None, [1.0, 2.0], [1, 8]), "exactly one of scales and sizes"),
        (single("Resize", (1, 4), None, [2.0]), "scales must have 2 entries"),
        (single("Resize", (1, 4), None, [1.0, -2.0]), "scales must be positive"),
        (single("Resize", (1, 4), None, [1.0, 2.0], mode="area"), "mode 'area'"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)
