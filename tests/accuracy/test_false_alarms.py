"""Right conversions that onnxruntime, or unlucky inputs, could make look wrong."""

import numpy as np
import pytest

import onnx2trt_layers
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.compiler import lowered
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from tests.support.files import parse
from tests.support.graphs import Graph
from tests.support.harness import lower_for
from tests.support.quantized import through
from tests.support.verdicts import verdict_on

MODELS = {
    "one element a channel": "(float[n, 3, h, w] x) => (y) { y = MeanVarianceNormalization(x) }",
    "a power overflows": "(int32[50] a, int32[50] b) => (y) { c = Abs(b) y = Pow(a, c) }",
    "a product overflows": "(int64[3, 40] x) => (y) { y = ReduceProd<axes = [1]>(x) }",
    "a sum of squares overflows": """(int32[3, 40] x) => (y) {
        s = Mul(x, x) t = Mul(s, s) y = ReduceSumSquare<axes = [1]>(t) }""",
    "a cast overflows": """(float[90] x) => (y) <float large = {1e10}> {
        s = Mul(x, large) y = Cast<to = 6>(s) }""",
    "an unsorted TopK": """(float[4, 90] x) => (y, i) <int64[1] k = {30}> {
        y, i = TopK<sorted = 0>(x, k) }""",
    "ties after a sigmoid": """(float[4, 900] x) => (y, i) <int64[1] k = {400}, float g = {15}> {
        l = Mul(x, g) s = Sigmoid(l) y, i = TopK(s, k) }""",
    "ties after a Relu": """(float[4, 90] x) => (y, i) <int64[1] k = {80}> {
        s = Relu(x) y, i = TopK(s, k) }""",
    "near ties in a long list": """(float[2, 50000] x) => (y, i) <int64[1] k = {3000}> {
        s = Softmax(x) t = Tanh(x) u = Add(s, t) y, i = TopK(u, k) }""",
    "a long softmax on the first axis": "(float[90000, 2] x) => (y) { y = Softmax<axis = 0>(x) }",
    "steps in a flat stretch of a fast phase": """(float[1, 1, 6] x) => (y) <float k = {1e4},
        float[3] scales = {1, 1, 300}, float[1, 1, 2] w = {1, -1}> { p = Mul(x, k)
        r = Resize<mode = "linear">(p, , scales) s = Sin(r) y = Conv(s, w) }""",
    "NaN that a maximum may drop": "(float[90] x) => (y) { s = Sqrt(x) y = ReduceMax(s) }",
    "an angle of a vector with itself": """(float[8, 16] x) => (y) {
        n = LpNormalization(x) t = Transpose(n) c = MatMul(n, t) y = Acos(c) }""",
    "a size that the model fixes": "(float[2, 12] x, int64[1] s) => (y) { y = Reshape(x, s) }",
    "sizes from the output": """(float[1, 1, 4, 4] x, int64[4] s) => (float[1, 1, 3, 3] y) {
        y = Resize<mode = "cubic">(x, , , s) }""",
}


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("name", MODELS)
def test_passes(name, precision):
    report = onnx2trt_layers.verify(parse(MODELS[name]), precision=precision)
    assert report.passed, report.explain()


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(
    "op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1,", "LpPool<"]
)
def test_the_reference_pads_a_dilated_pool_as_onnx_says(op, mode):
    window = f'kernel_shape = [3, 2], dilations = [2, 3], strides = [2, 1], auto_pad = "{mode}"'
    model = parse(f"(float[n, 8, h, w] x) => (y) {{ y = {op} {window}>(x) }}", opset=19)
    assert Reference(load_model(model)).run({"x": Graph().data((1, 8, 9, 7))})["y"].shape[2:] == (
        5,
        7,
    )
    report = onnx2trt_layers.verify(model)
    assert (report.passed, report.warnings) == (True, ()), report.explain()


def test_onnxs_evaluator_stands_in_where_onnxruntime_cannot_run_a_node():
    model = parse(
        "(uint8[1, 1, 3, 3] x, uint8[2, 1, 2, 2] w, uint8 a, uint8[2] b) => (y) {"
        " y = ConvInteger(x, w, a, b) }"
    )
    report = onnx2trt_layers.verify(model)
    assert report.passed
    assert "checked against the evaluator" in report.warnings[0]


def test_a_model_that_no_input_suits_fails_before_the_build(monkeypatch):
    monkeypatch.setattr(lowered, "build_plan", lambda *given: pytest.fail("it was built"))
    model = parse(
        "(int64[2] i) => (y) <int64 far = {9}> { j = Abs(i) k = Add(j, far) y = Gather(t, k) }",
        t=np.ones(3, "f"),
    )
    with pytest.raises(onnx2trt_layers.AccuracyError, match="--inputs"):
        onnx2trt_layers.convert(model)


def test_default_ranges_leave_an_instance_normalization_several_elements():
    model = parse(
        """(float[n, 2, d, h, w] x) => (y) {
            p = MaxPool<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>(x)
            y = InstanceNormalization(p, s, s)
        }""",
        s=np.ones(2, "f"),
    )
    report = onnx2trt_layers.convert(model).report
    assert np.prod(np.array(report.inputs[0].shapes.min[2:]) // 2) > 1
    assert [pick.form for pick in report.picks] == ["layer"]
    report = onnx2trt_layers.convert(model, min_shapes={"x": (1, 2, 2, 2, 2)}).report
    assert [pick.form for pick in report.picks] == ["spelled out"]


def test_the_lowest_float_stays_finite_in_bf16():
    model = parse(
        "(float[3, 2] x) => (y) <float[2] mask = {0, -3.4028234e38}> { y = Add(x, mask) }"
    )
    report = onnx2trt_layers.verify(model, precision="bf16")
    assert report.passed, report.explain()


def test_values_that_fp16_can_hardly_hold():
    g = Graph()
    x = g.input(np.array([3e-5, 1e-4, 2e-4], np.float32))
    model, feeds = g.finish(g.op("Mul", x, x))
    assert onnx2trt_layers.verify(model, inputs=feeds, precision="fp16").passed


@pytest.mark.parametrize("op", ["Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"])
def test_a_16_bit_value_that_is_compared_with_its_own_copy(op):
    """onnxruntime computes in float32, and rounds only the copy."""
    g = Graph()
    x, other = (g.input((40, n), dtype=np.float16) for n in (55, 1))
    product = g.op("Gemm", x, g.data((1, 55), np.float16), transB=1)
    copy = g.op("Transpose", g.op("Concat", other, product, axis=1), perm=[0, 1])
    model, _ = g.finish(g.op(op, copy, product))
    report = onnx2trt_layers.verify(model)
    assert report.passed, report.explain()


def test_an_engine_is_not_blamed_for_onnxruntimes_long_sums():
    """The replay's outputs stand in for an engine's, which are judged at larger shapes."""
    g = Graph()
    model, feeds = g.finish(
        g.op("MeanVarianceNormalization", g.input((1, 1, 4, 4), (4, 1, 900, 900)))
    )
    network = lower_for(model, feeds)
    right = network.replay(feeds[1])
    assert verdict_on(network, feeds[1], right).passed
    assert not verdict_on(network, feeds[1], {name: y * 1.003 for name, y in right.items()}).passed


def truncated(x):
    """As the kernels do that cut FP32 down to TF32."""
    return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def test_products_that_truncate_drift_further_with_each_layer():
    g = Graph()
    x, weights = g.input((64, 8)), [abs(g.data((8, 8))) / 6 for _ in range(12)]
    for w in weights:
        x = g.op("MatMul", x, w)
    model, (feed,) = g.finish(x)
    (y,), name = feed.values(), model.graph.output[0].name
    for w in weights:
        y = truncated(y) @ truncated(w)
    network = lower_for(model, [feed])
    assert verdict_on(network, feed, {name: y}).passed
    assert not verdict_on(network, feed, {name: y * np.float32(0.95)}).passed


def test_levels_of_16_bits_do_not_fit_tf32():
    g = Graph()
    x, codes = g.input((50, 32)), g.data((32, 20), np.int8)
    real = through(g, x, 2**-12, np.int16(0))
    model, (feed,) = g.finish(g.op("MatMul", real, g.op("DequantizeLinear", codes, 2**-7)))
    (x,), name = feed.values(), model.graph.output[0].name
    y = truncated(np.rint(x * 2**12) / 2**12) @ (codes / np.float32(2**7))
    assert verdict_on(lower_for(model, [feed]), feed, {name: y}).passed


def test_an_input_that_fp16_rounds_down_to_a_whole_number():
    model = parse("(float[3] x) => (y) { y = Ceil(x) }")
    feed = {"x": np.float32([1.0003, 1.003, -2.5])}
    report = onnx2trt_layers.verify(model, precision="fp16", inputs=feed)
    assert report.passed
    assert report.comparisons[0].outputs[0].explained == {"near tie": 1}


@pytest.mark.parametrize("side", [-1, 1])
def test_a_cast_to_fp16_after_products_may_round_to_either_side(side):
    text = """(float[1, 1] x) => (y) <float[1, 1] w = {1}> { a = MatMul(x, w) b = MatMul(a, w)
        c = MatMul(b, w) d = MatMul(c, w) h = Cast<to = 10>(d) y = Cast<to = 1>(h) }"""
    feed = {"x": np.float32([[4.5 + side * 0.00194]])}
    other = {"y": np.float32([[4.5 + side * 2**-8]])}
    assert verdict_on(lower_for(parse(text), [feed]), feed, other).passed


def in_fp16(model, x):
    return steps.lower(steps.load(model, Options(settings=Settings("fp16"), inputs=[{"x": x}])))


def judged(text, x, y, **weights):
    return verdict_on(lower_for(parse(text, **weights), [{"x": x}]), {"x": x}, {"y": y})


def test_a_functions_errors_need_not_cancel_in_a_difference():
    x = np.float16(np.random.default_rng(0).uniform(-0.1, 0, (2, 4000)))
    text = """(float16[2, 4000] x) => (y) { e = Selu<alpha = 0.25, gamma = 1.0>(x)
        a, b = Split(e) y = Sub(a, b) }"""
    wide = 0.25 * np.expm1(np.float32(x))
    fast = np.round(wide * 2**12) / 2**12
    assert judged(text, x, np.float16(fast[:1] - fast[1:])).passed
    assert not judged(text, x, np.float16(wide[:1] - wide[1:] + 2**-8)).passed


@pytest.mark.parametrize(("name", "kind"), [("float16", np.float16), ("float", np.float32)])
def test_a_fused_multiply_add_leaves_a_rest_between_equal_terms(name, kind):
    x = kind(np.random.default_rng(0).uniform(1, 2, 300))
    text = f"""({name}[300] x) => (y) {{ p = Mul(x, k) a = Unsqueeze(p, one) b = Unsqueeze(p, zero)
        n = Neg(b) y = Add(a, n) }}"""
    weights = {"k": kind(1.05), "zero": np.int64([0]), "one": np.int64([1])}
    exact = np.float64(x) * weights["k"]
    fused = kind(exact[:, None] - kind(exact))
    assert fused.diagonal().any()
    assert judged(text, x, fused, **weights).passed
    far = fused + np.eye(300, dtype=kind) * 256 * np.finfo(kind).eps
    assert not judged(text, x, far, **weights).passed


def test_a_resized_zero_may_take_a_trace_of_its_neighbour_and_only_of_that():
    x = np.float32([[[0, 0, 0, 0, 0, 6, 0, 3]]])
    text = """(float[1, 1, 8] x) => (y) <float[3] scales = {1, 1, 3}> {
        y = Resize<mode = "linear">(x, , scales) }"""
    right = np.float32(np.interp((np.arange(24) - 1) / 3, np.arange(8), x.ravel()))[None, None]
    for place, is_right in ((13, True), (4, False)):
        y = right.copy()
        assert y[0, 0, place] == 0
        y[0, 0, place] = 1.4e-6
        assert judged(text, x, y).passed == is_right


@pytest.mark.parametrize("taps", [27, 125, 343])
@pytest.mark.parametrize("stored", [np.float16, np.float32])
def test_a_depthwise_kernel_may_round_after_each_tap(taps, stored):
    random = np.random.default_rng(0)
    x, w = (stored(random.standard_normal(s)) for s in ((1, 8, 6000), (8, 1, taps)))
    y = np.zeros((1, 8, 6001 - taps), np.float16)
    for tap in range(taps):
        y += np.float16(x[..., tap : tap + y.shape[-1]]) * np.float16(w[:, :, tap])
    name = "float16" if stored is np.float16 else "float"
    model = parse(f"({name}[1, 8, 6000] x) => (y) {{ y = Conv<group = 8>(x, w) }}", w=w)
    lowered = in_fp16(model, x)
    assert verdict_on(lowered, {"x": x}, {"y": stored(y)}).passed
    assert not verdict_on(lowered, {"x": x}, {"y": stored(y) + stored(taps / 100)}).passed


@pytest.mark.parametrize(
    "average",
    [
        "y = AveragePool<kernel_shape = [3]>(x)",
        "y = GlobalAveragePool(x)",
        "y = ReduceMean<axes = [2]>(x)",
        "a, b, c = Split<axis = 2>(x) y = Mean(a, b, c)",
    ],
)
def test_an_average_of_whole_numbers_need_not_cancel(average):
    x = np.float32(np.random.default_rng(0).integers(-5, 6, (1, 400, 3)))
    y = (x * np.float32(1 / 3)).cumsum(2)[..., 2:]
    cancels = x.sum(2, keepdims=True) == 0
    assert y[cancels].any()
    text = f"(float[1, 400, 3] x) => (y) {{ {average} }}"
    assert judged(text, x, y).passed
    assert not judged(text, x, y + cancels * np.float32(1e-4)).passed


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_onnxruntimes_resize_takes_a_trace_of_the_next_sample(name, dtype):
    model = parse(
        f"""({name}[9, 64, 14] x) => (y) <int64[3] sizes = {{9, 64, 8}}> {{
            y = Resize<mode = "linear">(x, , , sizes) }}"""
    )
    x = np.trunc(Graph().data((9, 64, 14)) * 3).astype(dtype)  # Some blends of them are 0.
    network = lower_for(model, [{"x": x}])
    right = network.replay({"x": x})
    assert verdict_on(network, {"x": x}, right).passed
    assert not verdict_on(network, {"x": x}, {"y": right["y"] + dtype(2**-9)}).passed


def test_summed_weights_of_an_upsampled_convolution_round_differently_at_each_place():
    model = parse(
        """(float[2, 4, 6, 6] x) => (y) <float[4] twice = {1, 1, 2, 2}> {
            r = Resize(x, , twice) c = Conv<pads = [1, 1, 1, 1]>(r, w)
            t = Transpose<perm = [0, 1, 3, 2]>(c) y = Sub(c, t) }""",
        w=Graph().data((16, 4, 3, 3)),
    )
    feed = {"x": Graph().data((2, 4, 1, 1)).repeat(6, axis=2).repeat(6, axis=3)}
    network = lower_for(model, [feed], Settings(forms={"upsampling": "deconvolution"}))
    assert "deconvolution" in [pick.form for pick in network.picks]
    c = Reference(network.model).run(feed, {"c": None})["c"]
    for error, is_rounding in (2**-12, True), (2**-5, False):
        moved = c * np.resize(np.float32([1 - error, 1 + error]), 12)
        y = moved - moved.swapaxes(2, 3)
        assert verdict_on(network, feed, {"y": y}, has_copy=False).passed is is_rounding


@pytest.mark.parametrize(
    "ranking",
    [
        "y = ArgMin<axis = 1>(e)",
        "y = ArgMax<axis = 1>(e)",
        "y = Hardmax<axis = 1>(e)",
        "k = Constant<value_ints = [1]>() v, y = TopK<axis = 1>(e, k)",
    ],
)
def test_scores_that_saturate_in_16_bits_are_equal_for_a_ranking(ranking):
    x = np.float16(np.random.default_rng(0).uniform(2.7, 3.5, (50, 4)) * np.resize([1, -1], 4))
    model = parse(f"(float16[50, 4] x) => (y) {{ e = Erf(x) {ranking} }}")
    report = onnx2trt_layers.verify(model, inputs={"x": x})
    assert not report.failed, report.explain()


def test_equal_products_of_a_depthwise_kernel_need_not_cancel():
    x = np.float16(np.random.default_rng(0).uniform(1, 2, (1, 8, 300))).repeat(2, 2)
    w = np.float16([[[0.7, -0.7]]] * 8)
    exact = np.float32(x[..., ::2]) * w[0, 0, 0]
    fused = np.float16(np.float16(exact) - exact)
    text = "(float16[1, 8, 600] x) => (y) { y = Conv<group = 8, strides = [2]>(x, w) }"
    assert fused.any()
    assert judged(text, x, fused, w=w).passed
    assert not judged(text, x, fused + np.float16(0.1), w=w).passed


def test_mish_far_below_zero_in_16_bits():
    x = np.float16(np.linspace(-18, -12, 700))
    report = onnx2trt_layers.verify(
        parse("(float16[700] x) => (y) { y = Mish(x) }", opset=18), inputs={"x": x}
    )
    assert not report.failed, report.explain()


def test_a_ranking_in_a_branch_takes_its_axis_from_the_caller():
    model = parse(
        """(float[5, 4] x, bool c) => (int64[5, 1] y) { y = my.Best<a = 1>(x, c) }
        <domain: "my", opset_import: ["": 17]> Best <a> (p, c) => (r) {
            r = If<
                then_branch = t () => (int64[5, 1] u) { u = ArgMax<axis: int = @a>(p) },
                else_branch = e () => (int64[5, 1] v) { v = ArgMin<axis: int = @a>(p) }
            >(c)
        }"""
    )
    assert onnx2trt_layers.verify(model).passed


def test_a_long_sum_over_a_mask_rounds_on_its_way():
    random = np.random.default_rng(0)
    x, w = np.float32(random.standard_normal((200, 4096))), random.standard_normal((4096, 16)) / 64
    y, mask = np.zeros((200, 16), np.float16), np.float32(x > 0)
    for start in range(0, 4096, 16):
        y = np.float16(y + mask[:, start : start + 16] @ np.float16(w[start : start + 16]))
    text = """(float[200, 4096] x) => (y) <float zero = {0}> {
        above = Greater(x, zero) mask = Cast<to = 1>(above) y = MatMul(mask, w) }"""
    lowered = in_fp16(parse(text, w=np.float32(w)), x)
    assert verdict_on(lowered, {"x": x}, {"y": np.float32(y)}).passed
    assert not verdict_on(lowered, {"x": x}, {"y": np.float32(y) + np.float32(0.1)}).passed


def test_a_result_that_happens_to_be_a_round_number_is_rounded_too():
    x = np.float32(np.random.default_rng(0).uniform(0.1, 2, 500))
    x[7] = 0
    lowered = lower_for(parse("(float[500] x) => (y) { y = Exp(x) }"), [{"x": x}], Settings())
    for off_by, passes in ((4, True), (40, False)):
        y = np.exp(x)
        y[7] += off_by * 2**-23
        assert verdict_on(lowered, {"x": x}, {"y": y}).passed == passes
