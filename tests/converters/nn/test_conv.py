from hypothesis import strategies as st

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, for_all, layer_kinds, layers_of, refusal


@st.composite
def convolutions(draw, strides=(1, 3), sides=(5, 9)):
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, attributes = each(1, 3), {"strides": each(*strides)}
    # With SAME and strides far past the kernel, onnxruntime crops the input, against ONNX.
    if draw(st.booleans()) or strides[0] > 3:
        attributes |= {"pads": each(0, 3) + each(0, 3), "dilations": each(1, 2)}
    else:
        attributes["auto_pad"] = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    g = Graph(draw(st.sampled_from([7, 11, 22])), draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from(FLOATS))
    group, inner, maps = (draw(st.integers(1, 3)) for _ in range(3))
    shapes = [(batch, group * inner, *each(*sides)) for batch in range(1, draw(st.integers(2, 3)))]
    operands = [g.input(*shapes, dtype=dtype)]
    operands.append(g.operand(g.data((group * maps, inner, *kernel), dtype), draw(st.booleans())))
    if draw(st.booleans()):
        operands.append(g.operand(g.data((group * maps,), dtype), draw(st.booleans())))
    return g.finish(g.op("Conv", *operands, group=group, **attributes))


@for_all(convolutions(), 50)
def test_any_attributes(case):
    check(*case)


@for_all(convolutions(strides=(7, 11), sides=(5, 30)), 30)
def test_wide_strides(case):
    check(*case)


def test_wide_strides_with_dynamic_same_padding():
    g = Graph()
    x = g.input((1, 8, 20, 31), (2, 8, 27, 12))
    y = g.op("Conv", x, g.data((6, 4, 9, 12)), group=2, strides=[9, 10], auto_pad="SAME_LOWER")
    (layer,) = layers_of(check(*g.finish(y)), "CONVOLUTION")
    assert layer.stride_nd == (1, 1)


def test_layer_has_every_attribute():
    attributes = {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2]}
    lowered = check(*single("Conv", (1, 4, 7, 8), Graph().data((6, 2, 3, 2)), **attributes))
    assert layer_kinds(lowered) == ["CONVOLUTION"]
    (layer,) = layers_of(lowered, "CONVOLUTION")
    assert (layer.num_groups, layer.stride_nd, layer.dilation_nd) == (2, (2, 1), (1, 2))
    assert (layer.pre_padding, layer.post_padding) == ((1, 0), (2, 1))


def test_wrong_channels_are_refused():
    message = refusal(*single("Conv", (1, 4, 7, 8), Graph().data((6, 3, 3, 3))))
    assert "4 channels, but the weights expect 3" in message
