import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

from onnx2trt_layers.network.settings import Settings
from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, for_all, layer_kinds, layers_of, refusal


def weights(*shape):
    return Graph(seed=1).data(shape)


@st.composite
def deconvolutions(draw):
    rank = draw(st.sampled_from([1, 2, 2, 3]))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, strides, sizes = each(1, 4), each(1, 3), each(1, 5)
    dilations = each(1, 3) if draw(st.booleans()) else [1] * rank
    extra = [draw(st.integers(0, s - 1)) for s in strides] if draw(st.booleans()) else None
    natural = [
        (n - 1) * s + (k - 1) * d + 1 + e
        for n, s, k, d, e in zip(
            sizes, strides, kernel, dilations, extra or [0] * rank, strict=True
        )
    ]
    attributes = {"strides": strides, "dilations": dilations, "output_padding": extra}
    style = draw(st.sampled_from(["pads", "pads", "auto_pad", "output_shape"]))
    if style == "pads":
        attributes["pads"] = pads = each(0, 3) + each(0, 3)
        assume(all(n > b + a for n, b, a in zip(natural, pads, pads[rank:], strict=False)))
    else:
        attributes["auto_pad"] = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID", None]))
    if style == "output_shape":
        attributes["output_shape"] = [
            max(n - draw(st.integers(0, 1)) * (s - 1), 1)
            for n, s in zip(natural, strides, strict=True)
        ]

    g = Graph(draw(st.sampled_from([7, 11, 22])), draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from(FLOATS))
    group = draw(st.sampled_from([1, 1, 1, 2, 3]))
    inner, maps = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    shapes = [(2, group * inner, *sizes)]
    if draw(st.booleans()):
        grown = sizes if style == "output_shape" else [n + 2 for n in sizes]
        shapes.append((3, group * inner, *grown))
    operands = [g.input(*shapes, dtype=dtype)]
    operands.append(g.operand(g.data((group * inner, maps, *kernel), dtype), draw(st.booleans())))
    if draw(st.booleans()):
        operands.append(g.operand(g.data((group * maps,), dtype), draw(st.booleans())))
    return g.finish(g.op("ConvTranspose", *operands, group=group, **attributes))


@for_all(deconvolutions(), 70)
def test_any_attributes(case):
    check(*case)


@for_all(deconvolutions(), 30)
def test_any_attributes_as_a_convolution(case):
    assert not layers_of(
        check(*case, settings=Settings(forms={"deconvolution": "convolution"})), "DECONVOLUTION"
    )


@pytest.mark.parametrize(
    ("shape", "kernel", "group", "dtype", "kind"),
    [
        ((1, 4, 5, 6), (4, 3, 4, 4), 1, np.float32, "DECONVOLUTION"),
        ((1, 8, 64, 64), (8, 128, 2, 2), 1, np.float16, "DECONVOLUTION"),
        ((1, 8, 16, 16), (8, 128, 2, 2), 1, np.float16, "CONVOLUTION"),
        ((1, 8, 64, 64), (8, 3, 4, 4), 1, np.float16, "CONVOLUTION"),
        ((1, 4, 5, 6), (4, 1, 4, 4), 2, np.float32, "CONVOLUTION"),
        ((1, 4, 1, 6), (4, 3, 4, 4), 1, np.float32, "CONVOLUTION"),
        ((1, 4, 3, 4, 5), (4, 3, 2, 2, 2), 1, np.float32, "CONVOLUTION"),
    ],
)
def test_the_layer_is_used_where_it_is_safe_and_fast(shape, kernel, group, dtype, kind):
    g = Graph()
    strides = [2] * (len(shape) - 2)
    y = g.op(
        "ConvTranspose",
        g.input(shape, dtype=dtype),
        g.data(kernel, dtype),
        strides=strides,
        group=group,
    )
    assert layer_kinds(check(*g.finish(y)))[0] == kind


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
@pytest.mark.parametrize(
    ("shapes", "kernel", "attributes"),
    [
        ([(2, 3, 5, 6)], (3, 1, 2, 2), {"strides": [2, 2]}),
        ([(1, 3, 1, 2), (2, 3, 7, 9)], (3, 1, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
        ([(2, 3, 5, 6)], (3, 2, 3, 5), {"strides": [2, 3], "output_padding": [1, 2]}),
        ([(2, 3, 5, 6)], (3, 1, 3, 2), {"dilations": [2, 3], "pads": [0, 1, 5, 2]}),
        ([(1, 3, 4), (2, 3, 11)], (3, 1, 12), {"strides": [2], "pads": [5, 5]}),
    ],
)
def test_depthwise_is_element_wise(shapes, kernel, attributes, precision):
    g = Graph()
    x = g.op(
        "ConvTranspose",
        g.input(*shapes),
        g.data(kernel),
        g.data((3 * kernel[1],)),
        group=3,
        **attributes,
    )
    kinds = layer_kinds(check(*g.finish(x), settings=Settings(precision)))
    assert not {"CONVOLUTION", "DECONVOLUTION"} & set(kinds)


def test_layer_has_every_attribute():
    kernel, bias = weights(4, 3, 3, 2), weights(6)
    case = single(
        "ConvTranspose", (1, 4, 5, 6), kernel, bias, group=2, strides=[2, 3], pads=[1, 0, 2, 1]
    )
    lowered = check(*case, settings=Settings(forms={"deconvolution": "layer"}))
    assert layer_kinds(lowered) == ["DECONVOLUTION"]
    assert "may fail on a deconvolution layer with groups" in "".join(lowered.net.notes)
    (layer,) = layers_of(lowered, "DECONVOLUTION")
    assert (layer.num_output_maps, layer.num_groups) == (6, 2)
    assert (layer.kernel_size_nd, layer.stride_nd) == ((3, 2), (2, 3))
    assert (layer.pre_padding, layer.post_padding) == ((1, 0), (2, 1))
    assert layer.padding_mode.name == "EXPLICIT_ROUND_DOWN"
    assert layer.metadata == "ConvTranspose_0"
    np.testing.assert_array_equal(layer.kernel, kernel.ravel())
    np.testing.assert_array_equal(layer.bias, bias)


def test_dilation_is_an_attribute():
    lowered = check(*single("ConvTranspose", (1, 2, 4, 5), weights(2, 3, 2, 3), dilations=[3, 2]))
    assert layers_of(lowered, "DECONVOLUTION")[0].dilation_nd == (3, 2)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_auto_pad_is_the_padding_mode(mode):
    case = single("ConvTranspose", (1, 2, 4, 5), weights(2, 3, 3, 4), strides=[2, 3], auto_pad=mode)
    assert layers_of(check(*case), "DECONVOLUTION")[0].padding_mode.name == mode


def test_odd_output_shape_crops_the_start():
    case = single(
        "ConvTranspose", (1, 3, 5, 6), weights(3, 2, 3, 3), strides=[2, 2], output_shape=[10, 12]
    )
    (layer,) = layers_of(check(*case), "DECONVOLUTION")
    assert (layer.pre_padding, layer.post_padding) == ((1, 1), (0, 0))


def test_output_padding_past_the_pads_gets_the_bias():
    operands = weights(2, 5, 3, 3), weights(5)
    check(*single("ConvTranspose", (2, 2, 4, 5), *operands, strides=[3, 3], output_padding=[2, 1]))


def test_output_shape_larger_than_the_kernel_reaches():
    operands = weights(1, 2, 3, 3), weights(2)
    check(*single("ConvTranspose", (1, 1, 3, 3), *operands, strides=[3, 2], output_shape=[10, 8]))


def test_one_axis_of_dynamic_length():
    g = Graph()
    x = g.input((1, 6, 7), (1, 6, 12))
    check(
        *g.finish(g.op("ConvTranspose", x, weights(6, 3, 8), weights(3), strides=[4], pads=[2, 2]))
    )


def test_weights_fed_at_run_time_are_the_second_input():
    g = Graph()
    y = g.op(
        "ConvTranspose", g.input((1, 6, 4, 5)), g.input((6, 2, 3, 3), name="w"), strides=[2, 2]
    )
    (layer,) = layers_of(check(*g.finish(y)), "DECONVOLUTION")
    assert layer.get_input(1).name == "w"


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"strides": [0, 0]}, "strides [0, 0] must be at least 1"),
        ({"kernel_shape": [2, 2]}, "contradicts the weights"),
        ({"pads": [1, 1]}, "must have 4 entries"),
        ({"pads": [4, 0, 4, 0]}, "no output"),
        ({"group": 3}, "does not divide"),
        ({"auto_pad": "SAME"}, "auto_pad"),
        ({"sparkle": 1}, "the attribute 'sparkle' is not supported"),
    ],
)
def test_refusals(attributes, cause):
    message = refusal(*single("ConvTranspose", (1, 2, 4, 4), weights(2, 2, 3, 3), **attributes))
    assert cause in message
    assert "ConvTranspose_0" in message
