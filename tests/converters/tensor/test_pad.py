import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, MOVABLE, check, for_all, layer_kinds, layers_of, refusal


@st.composite
def pads(draw):
    g = Graph(draw(st.sampled_from([7, 11, 18, 21])), draw(st.integers(0, 99)))
    shape = draw(st.lists(st.integers(3, 6), min_size=1, max_size=5))
    mode = draw(st.sampled_from(["constant", "reflect", "edge", *["wrap"] * (g.opset >= 19)]))
    axes = list(range(len(shape)))
    if g.opset >= 18 and draw(st.booleans()):
        axes = draw(st.lists(st.sampled_from(axes), min_size=1, unique=True))
    before, after = [], []
    for axis in axes:
        crops = draw(st.sampled_from([(0, 0), (0, 0), (-1, 0), (0, -1), (-1, -1)]))
        kept = shape[axis] + sum(crops)
        most = {"reflect": kept - 1, "wrap": kept}.get(mode, 7)  # onnxruntime's own limits.
        for side, crop in zip((before, after), crops, strict=True):
            side.append(crop or draw(st.integers(0, most)))
    dtype = draw(st.sampled_from(MOVABLE if g.opset >= 13 else FLOATS))
    shapes = [shape, *[[n + 2 for n in shape]] * draw(st.booleans())]
    x = g.input(*map(tuple, shapes), dtype=dtype)
    if g.opset < 11:
        value = draw(st.sampled_from([None, -1.5]))
        return g.finish(g.op("Pad", x, pads=before + after, mode=mode, value=value))
    operands = [g.operand(before + after, draw(st.booleans())), None]
    if mode == "constant" and draw(st.booleans()):
        operands[1] = g.operand(g.data((), dtype), draw(st.booleans()))
    if axes != list(range(len(shape))):
        signed = [axis - len(shape) * draw(st.booleans()) for axis in axes]
        operands.append(g.operand(signed, draw(st.booleans())))
    return g.finish(g.op("Pad", x, *operands, mode=mode))


@for_all(pads(), 80)
def test_any_attributes(case):
    check(*case, exact=True)


def test_zeros_on_the_last_two_axes_are_a_padding_layer():
    lowered = check(*single("Pad", (1, 2, 5, 6), [0, 0, -1, 1, 0, 0, 3, -2]), exact=True)
    assert layer_kinds(lowered) == ["PADDING"]
    (layer,) = layers_of(lowered, "PADDING")
    assert (layer.pre_padding_nd, layer.post_padding_nd) == ((-1, 1), (3, -2))


@pytest.mark.parametrize(
    ("mode", "sampling"), [("reflect", "REFLECT"), ("edge", "CLAMP"), ("wrap", "WRAP")]
)
def test_other_modes_are_a_slice(mode, sampling):
    (layer,) = layers_of(
        check(*single("Pad", (3, 4), [1, 2, 0, 3], mode=mode), exact=True), "SLICE"
    )
    assert (layer.mode.name, layer.start, layer.shape) == (sampling, (-1, -2), (4, 9))


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_pads_longer_than_the_axis(mode):
    x = Graph().data((3, 4))
    expected = np.pad(x, [(7, 2), (0, 9)], mode)
    check(*single("Pad", x, [7, 0, 2, 9], mode=mode), exact=True, expected=[[expected]])


def test_reflection_under_a_dynamic_batch():
    g = Graph()
    x = g.input((1, 2, 5, 4), (3, 2, 5, 4))
    check(*g.finish(g.op("Pad", x, [0, 0, 0, 0, 0, 0, 3, 2], mode="reflect")), exact=True)


def test_a_value_on_the_channels_of_rank_5():
    check(*single("Pad", (1, 2, 3, 4, 5), [0, 1, 2, 0, 0, 0, 2, 1, 0, 1], -1.5), exact=True)


def test_pads_computed_from_the_shape():
    g = Graph()
    x = g.input((2, 5), (3, 8), (1, 11))
    missing = g.op("Sub", [12], g.op("Shape", x, start=1))
    check(*g.finish(g.op("Pad", x, g.op("Concat", [0, 0, 0], missing, axis=0))), exact=True)


def test_an_empty_input_is_all_padding():
    check(*single("Pad", (0, 3), [1, 0, 1, 1], 2.5), exact=True)


def test_a_constant_folds():
    g = Graph()
    padded = g.op("Pad", g.data((2, 3)), [1, -1, 0, 1], mode="reflect")
    assert layer_kinds(check(*g.finish(g.op("Add", g.input((3, 3)), padded)))) == ["ELEMENTWISE"]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single("Pad", (2, 4), [1, 1]), "must have 4 entries"),
        (single("Pad", (2, 4), [0, -3, 0, -3]), "crop more than"),
        (single("Pad", (2, 4), [0, 1, 0, 1], mode="mirror"), "mode 'mirror'"),
        (single("Pad", (2, 4), [1, 1], None, np.array([2])), "axis 2 is out of range"),
    ],
)
def test_refusals(case, cause):
    assert cause in refusal(*case)
