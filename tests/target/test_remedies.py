"""The remedies for TensorRT's faults, on relatives of the catalogue's reproducers."""

import numpy as np
import pytest

from onnx2trt_layers.network.settings import Settings
from tests.support.graphs import Graph, single
from tests.support.harness import check, layer_kinds, layers_of


@pytest.mark.parametrize(
    ("op", "attribute"),
    [
        *(
            (op, "alpha")
            for op in ("Elu", "Selu", "Celu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid")
        ),
        ("Selu", "gamma"),
        ("HardSigmoid", "beta"),
    ],
)
def test_activations_that_differ_only_in_a_parameter(op, attribute):
    g = Graph()
    x = g.input((5, 17))
    check(*g.finish(*(g.op(op, x, **{attribute: value}) for value in (0.25, 0.75, 1.0))))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Add", np.add),
        ("Sub", np.subtract),
        ("Mul", np.multiply),
        ("Min", np.minimum),
        ("Greater", np.greater),
        ("Equal", np.equal),
    ],
)
def test_the_lowest_integer_as_a_constant(op, function, dtype):
    g, lowest = Graph(), np.array(np.iinfo(dtype).min, dtype)
    a = np.concatenate([g.data((20,), dtype), np.array([0, -1, 1, lowest, ~lowest], dtype)])
    x = g.input(a)
    expected = [[function(a, lowest), function(lowest, a)]]
    check(*g.finish(g.op(op, x, lowest), g.op(op, lowest, x)), exact=True, expected=expected)


@pytest.mark.parametrize("op", ["Elu", "Selu"])
def test_several_exponential_units_of_dynamic_length(op):
    g = Graph()
    x = g.input((1, 4, 9), (2, 4, 30))
    for _ in range(3):
        x = g.op("ConvTranspose", g.op(op, x), g.data((4, 4, 4)) / 4, strides=[2])
        x = g.op("Slice", x, [1], [-1], [2])
        x = g.op("Add", x, g.op("Conv", g.op(op, x), g.data((4, 4, 1)) / 4))
    check(*g.finish(x))


@pytest.mark.parametrize("rows", [[3], [3, 5]])
@pytest.mark.parametrize("op", ["Exp", "Sigmoid", "Add"])
def test_a_function_before_an_unaligned_matrix_product(op, rows):
    g = Graph()
    operands = g.input(*((2, n, 281) for n in rows)), g.input((2, 281, 2))
    check(*g.finish(g.op("MatMul", *(g.op(op, x, *[3.0] * (op == "Add")) for x in operands))))


def guards(lowered):
    """Each guard of an unaligned product compares one element with itself."""
    return sum(layer.op.name == "LESS" for layer in layers_of(lowered, "ELEMENTWISE"))


@pytest.mark.parametrize("lengths", [[281], [13, 281]])
@pytest.mark.parametrize(
    "between",
    [
        lambda g, x: g.op("Slice", x, [0], [1], [0]),
        lambda g, x: g.op("Concat", x, x, axis=1),
        lambda g, x: g.op("PRelu", x, 0.3),
        lambda g, x: g.op("Gather", x, [2, 0], axis=1),
        lambda g, x: g.op("Transpose", g.op("Relu", g.op("Transpose", x))),
        lambda g, x: g.op("MaxPool", x, kernel_shape=[1]),
        lambda g, x: g.op("Where", g.op("Greater", x, -9.0), x, g.op("Neg", x)),
    ],
)
def test_the_guard_of_a_product_survives_the_layers_before_it(between, lengths):
    g = Graph()
    a, b = g.input(*((2, 3, n) for n in lengths)), g.input(*((2, n, 2) for n in lengths))
    logarithm = g.op("Log", g.op("Abs", a))
    assert guards(check(*g.finish(g.op("MatMul", between(g, logarithm), b)))) == 1


@pytest.mark.parametrize("kept", ["Exp", "MatMul"])
def test_the_guard_of_a_product_survives_a_change_of_precision(kept):
    g = Graph()
    a, b = g.input((2, 3, 13), (2, 3, 281)), g.input((2, 13, 2), (2, 281, 2))
    case = g.finish(g.op("MatMul", g.op("Exp", a), g.op("Exp", b)))
    assert guards(check(*case, settings=Settings("bf16", (kept,)))) == 1


def test_weights_do_not_cancel_a_logarithm_of_zero():
    g = Graph()
    logarithm = g.op("Log", g.op("Abs", g.input((2, 281, 2))))
    assert guards(check(*g.finish(g.op("MatMul", g.data((16, 281)), logarithm)))) == 1


def test_attention_and_linear_layers_need_no_guard():
    g = Graph()
    scores, x = g.input((2, 3, 13), (2, 3, 281)), g.input((2, 13, 5), (2, 281, 5))
    values = g.op("Add", g.op("MatMul", g.op("Sigmoid", x), g.data((5, 4))), g.data((4,)))
    assert guards(check(*g.finish(g.op("MatMul", g.op("Softmax", scores), values)))) == 0


@pytest.mark.parametrize("row", [(), (1,)])
def test_convolutions_along_one_axis_that_shrinks_to_1(row):
    g = Graph()
    x = g.input((1, 16, *row, 1), (2, 16, *row, 1), (3, 16, *row, 4), (16, 16, *row, 9))
    for stride in (1, 2, 2, 1):
        window = {"strides": [*row, stride], "pads": [*[0] * len(row), 1] * 2}
        x = g.op("Relu", g.op("Conv", x, g.data((16, 16, *row, 3)) / 7, g.data((16,)), **window))
    check(*g.finish(x), depth=4)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("size", "attributes", "taps"),
    [
        ((3, 5), {"pads": [1, 3, 1, 1]}, 1),
        ((3, 3), {"pads": [2, 0, 2, 4], "dilations": [2, 2], "strides": [2, 3]}, 1),
        ((2, 4), {"auto_pad": "SAME_LOWER"}, 1),
        ((3, 3, 3), {"pads": [1] * 6}, 1),
        ((2, 2), {"pads": [1] * 4, "dilations": [2, 2]}, 4),
        ((3, 3), {"pads": [2] * 4}, 9),
    ],
)
def test_a_dynamic_convolution_of_one_pixel_keeps_one_tap(size, attributes, taps, fed):
    g = Graph()
    x = g.input(*((n, 6, *[1] * len(size)) for n in (1, 5, 2)))
    kernel = g.operand(g.data((4, 3, *size)), fed)
    lowered = check(*g.finish(g.op("Conv", x, kernel, g.data((4,)), group=2, **attributes)))
    assert [np.prod(tuple(c.kernel_size_nd)) for c in layers_of(lowered, "CONVOLUTION")] == [taps]


@pytest.mark.parametrize("conv", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    "tail",
    [
        lambda g, y: g.op("Add", y, 0.5),
        lambda g, y: g.op("Sub", [[[0.5]]], g.op("Mul", y, 3.0)),
        lambda g, y: g.op("Add", g.op("Add", y, g.data((16, 1))), 0.5),
        lambda g, y: g.op("Add", g.input(()), y),
        lambda g, y: g.op("Add", y, g.op("ConstantOfShape", g.op("Shape", y))),
        lambda g, y: g.op("Add", g.op("Squeeze", g.op("Slice", y, [0], [1], [1]), [1]), 0.5),
        lambda g, y: g.op("Add", g.op("Transpose", y, perm=[0, 2, 1]), 0.5),
    ],
)
def test_a_number_added_to_a_dynamic_1d_convolution(tail, biased, conv):
    g = Graph()
    x = g.input((1, 16, 9), (2, 16, 30))
    check(*g.finish(tail(g, g.op(conv, x, g.data((16, 16, 5)), *[g.data((16,))] * biased))))


@pytest.mark.parametrize("shapes", [[(1, 32, 8), (5, 32, 16)], [(2, 32, 9)]])
@pytest.mark.parametrize(("op", "shape"), [("Mul", ()), ("Div", ()), ("Div", (16, 1))])
def test_a_1d_convolution_that_is_scaled_twice(op, shape, shapes):
    g = Graph()
    y = g.op("Mul", -1.5, g.op("Conv", g.input(*shapes), g.data((16, 32, 3))))
    check(*g.finish(g.op("Relu", g.op(op, y, np.full(shape, 0.3, np.float32)))))


@pytest.mark.parametrize(
    ("sizes", "has_tensor"),
    [([0, 32, -1], True), ([0, 4, -1, 2], True), ([0, 2, -1], False), ([0, -1], False)],
)
def test_a_reshape_gets_its_sizes_as_a_tensor_if_it_splits_a_dynamic_axis(sizes, has_tensor):
    g = Graph()
    lowered = check(*g.finish(g.op("Reshape", g.input((2, 4, 16), (3, 4, 48)), sizes)))
    assert [x.num_inputs for x in layers_of(lowered, "SHUFFLE")] == [1 + has_tensor]


def test_other_arithmetic_on_a_1d_convolution_keeps_three_axes():
    g = Graph()
    y = g.op("Conv", g.input((1, 16, 9), (2, 16, 30)), g.data((16, 16, 5)))
    lowered = check(*g.finish(g.op("Mul", g.op("Add", y, g.data((16, 1))), 0.5)))
    assert layer_kinds(lowered)[-3:] == ["SHUFFLE", "ELEMENTWISE", "ELEMENTWISE"]


def residual_blocks(block, shapes, dtype=np.float32):
    """Three blocks, small enough that a GPU has room for two of their kernels at once."""
    g = Graph()
    x, rank = g.input(*shapes, dtype=dtype), len(shapes[0]) - 2

    def conv(x, size):
        kernel = g.data((256, 256, *[size] * rank)) / (256 * size**rank) ** 0.5
        return g.op("Conv", x, kernel.astype(dtype), pads=[size // 2] * 2 * rank)

    def normalized(x):
        return g.op("BatchNormalization", x, *np.abs(g.data((4, 256), dtype)) + 0.5)

    for _ in range(3):
        inner = g.op("Relu", conv(x, 3))
        terms = {
            "projection": lambda x, inner: (conv(inner, 3), conv(x, 1)),
            "normalized": lambda x, inner: (normalized(conv(x, 1)), normalized(conv(inner, 3))),
            "neighbour": lambda x, inner: (conv(inner, 3), inner),
            "activated": lambda x, inner: (g.op("Relu", conv(inner, 3)), inner),
            "identity": lambda x, inner: (conv(inner, 1), x),
        }[block](x, inner)
        x = g.op("Relu", g.op("Add", *terms))
    return g.finish(x)


@pytest.mark.parametrize("shape", [(8, 256, 14, 14), (8, 256, 196)])
@pytest.mark.parametrize(
    ("block", "fences"),
    [("projection", 3), ("normalized", 3), ("neighbour", 3), ("activated", 3), ("identity", 0)],
)
def test_a_sum_waits_for_a_term_from_the_previous_kernel(block, fences, shape):
    assert layer_kinds(check(*residual_blocks(block, [shape]), depth=4)).count("SLICE") == fences


@pytest.mark.parametrize(("batches", "dtype"), [([8], np.float16), ([7, 8], np.float32)])
def test_other_sums_need_not_wait(batches, dtype):
    case = residual_blocks("projection", [(n, 256, 14, 14) for n in batches], dtype)
    assert "SLICE" not in layer_kinds(check(*case, tolerance=0.01, depth=4))


def test_a_tie_in_dynamic_quantization():
    x = np.array([0, 2, -3, -2.5, 1.34, 0.5], np.float32)
    check(*single("DynamicQuantizeLinear", x, outputs=3), exact=True)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_dynamic_resize_after_a_loop(mode):
    g = Graph()
    weights = g.data((1, 12, 3)), g.data((1, 12, 3))
    steps = g.op("LSTM", g.input((4, 1, 3), (9, 1, 3)), *weights, hidden_size=3)
    channels = g.op("Transpose", g.op("Squeeze", steps, [1]), perm=[1, 2, 0])
    check(*g.finish(g.op("Resize", channels, None, np.float32([1, 1, 2]), mode=mode)))


def convolved_line(g, x):
    return g.op("Conv", x, g.data((6, 6, 3)), pads=[1, 1])


def normalized(g, x):
    return g.op("InstanceNormalization", x, g.data((6,)), g.data((6,)))


def scores(g, *shapes):
    x, z = g.input(*shapes), g.input(*shapes)
    return g.op("MatMul", x, g.op("Transpose", z, perm=[0, 2, 1]))


@pytest.mark.parametrize(
    "product",
    [
        lambda g: scores(g, (1, 6, 8)),
        lambda g: scores(g, (2, 6, 8), (2, 6, 24)),
        lambda g: g.op("MatMul", g.op("Softmax", scores(g, (2, 6, 8))), g.data((6, 8))),
        lambda g: g.op("Einsum", g.input((2, 6, 8)), g.input((2, 9, 8)), equation="bik,bjk->bij"),
        lambda g: g.op(
            "MatMul", g.data((6, 8)), g.op("Transpose", g.input((2, 9, 8)), perm=[0, 2, 1])
        ),
        lambda g: g.op(
            "Unsqueeze", g.op("MatMul", g.input((6, 8)), g.op("Transpose", g.input((9, 8)))), [0]
        ),
        lambda g: g.op("Unsqueeze", g.op("Gemm", g.input((6, 8)), g.input((9, 8)), transB=1), [0]),
    ],
)
@pytest.mark.parametrize(
    "window",
    [
        convolved_line,
        lambda g, x: convolved_line(g, g.op("Relu", convolved_line(g, x))),
        lambda g, x: g.op("AveragePool", x, kernel_shape=[3]),
        lambda g, x: g.op("ConvTranspose", x, g.data((6, 6, 4)), strides=[2]),
    ],
)
def test_a_normalized_line_after_a_transposed_product(product, window):
    g = Graph()
    check(*g.finish(g.op("Relu", normalized(g, window(g, product(g))))), depth=3)


def test_a_normalization_inside_the_network_needs_no_barrier():
    g = Graph()
    inner = normalized(g, convolved_line(g, scores(g, (2, 6, 8))))
    assert guards(check(*g.finish(convolved_line(g, inner)))) == 0


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("batches", "channels", "maps", "width"),
    [([2, 4], 8, 8, 16), ([4, 2], 4, 8, 16), ([1, 3], 3, 5, 16), ([2, 4], 4, 4, 4), ([2], 8, 8, 8)],
)
def test_narrow_groups_get_zero_channels_if_dynamic(batches, channels, maps, width, fed):
    g = Graph()
    x = g.input(*((n, 7 * channels, 23, 18) for n in batches))
    kernel = g.operand(g.data((7 * maps, channels, 3, 3)), fed)
    lowered = check(*g.finish(g.op("Conv", x, kernel, g.data((7 * maps,)), group=7, pads=[1] * 4)))
    (layer,) = layers_of(lowered, "CONVOLUTION")
    assert layer.get_input(0).shape[1] == 7 * width


@pytest.mark.parametrize(("taps", "layers"), [(2, 0), (3, 1)])
def test_a_deconvolution_with_gaps_takes_no_layer(taps, layers):
    g = Graph()
    x = g.input((2, 1, 18))
    lowered = check(*g.finish(g.op("ConvTranspose", x, g.data((1, 4, taps)), strides=[3])))
    assert layer_kinds(lowered).count("DECONVOLUTION") == layers


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 1, 2], [0, 1, 2, 3, 4], [0, 4, 1, 2, 3]])
def test_groups_of_one_channel_are_normalized_without_their_reshape(order):
    g = Graph()
    x = g.op("Transpose", g.input((2, 6, *[4] * (len(order) - 3), 6)), perm=order)
    y = g.op("Reshape", normalized(g, g.op("Reshape", x, [0, 6, -1])), g.op("Shape", x))
    (layer,) = layers_of(check(*g.finish(y)), "NORMALIZATION")
    assert len(layer.get_input(0).shape) == len(order)


def test_a_slice_counts_as_a_tensor_that_a_short_softmax_slices_again():
    g = Graph()
    x = g.op("Softmax", g.op("Slice", g.input((2, 6, 30)), [0], [1], [0]), axis=1)
    assert "SCATTER" in layer_kinds(check(*g.finish(g.op("ReduceMean", x, [2]))))


@pytest.mark.parametrize(("split", "layers"), [(True, 0), (False, 1)])
def test_a_resize_of_a_reversed_batch(split, layers):
    g = Graph()
    x = g.input((3, 3, 2, 8), (8, 3, 2, 8))
    x = g.op("Split", x, num_outputs=2, outputs=2)[1] if split else x
    backwards = g.op("Slice", x, [-1], [-1000], [0], [-1])
    lowered = check(*g.finish(g.op("Resize", backwards, None, np.float32([1, 1, 2, 2]))))
    assert layer_kinds(lowered).count("RESIZE") == layers
