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
    elif transform == "half_pixel":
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


@for_all(resizes(), 40)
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
