import numpy as np
import pytest

from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs
from onnx2trt_layers.accuracy.reference.arithmetic import Arithmetic
from onnx2trt_layers.accuracy.reference.noisy_copy import Noise
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.passes.order import load_model
from tests.support.files import parse
from tests.support.graphs import Graph, single
from tests.support.harness import checked, layers_of, target, trt
from tests.support.verdicts import verdict_on

KERNEL = Graph(seed=3).data((2, 3, 3, 3))


def lowered_from(model):
    return lower(target, load_model(model))


@pytest.mark.parametrize(
    ("case", "kind", "wrong"),
    [
        (
            single("ConvTranspose", (1, 2, 4, 4), KERNEL, pads=[1, 0, 0, 0]),
            "DECONVOLUTION",
            {"pre_padding": (0, 0), "post_padding": (1, 0)},
        ),
        (single("Transpose", (3, 3, 3), perm=[2, 0, 1]), "SHUFFLE", {"first_transpose": (1, 2, 0)}),
        (
            single("Pad", (4, 5), [1, 1, 1, 1], mode="edge"),
            "SLICE",
            {"mode": trt.SampleMode.REFLECT},
        ),
        (
            single("Pad", (1, 1, 4, 5), [0, 0, 1, 0, 0, 0, 0, 0]),
            "PADDING",
            {"pre_padding_nd": (0, 0), "post_padding_nd": (1, 0)},
        ),
        (single("Gather", (2, 2), [1, 0], axis=1), "GATHER", {"axis": 0}),
        (single("LeakyRelu", (50,), alpha=0.1), "ACTIVATION", {"alpha": 0.1002}),
    ],
)
def test_a_wrong_attribute_fails(case, kind, wrong):
    lowered = lowered_from(case[0])
    assert checked(lowered).passed
    for name, value in wrong.items():
        setattr(layers_of(lowered, kind)[0], name, value)
    report = checked(lowered)
    assert not report.passed
    assert "differs from onnxruntime" in report.explain()


def test_a_few_huge_values_do_not_hide_an_error():
    g = Graph()
    mask = np.where(np.arange(50) % 2, -1e9, 0).astype(np.float32)
    lowered = lowered_from(
        g.finish(g.op("Add", g.op("LeakyRelu", g.input((50,)), alpha=0.1), mask))[0]
    )
    layers_of(lowered, "ACTIVATION")[0].alpha = 0.2
    assert not checked(lowered).passed


@pytest.mark.parametrize("op", ["GlobalAveragePool", "ReduceMean"])
def test_a_sum_that_cancels_raises_no_false_alarm(op):
    g = Graph()
    x = g.op("InstanceNormalization", g.input((1, 2, 300, 300)), np.ones(2, "f"), np.zeros(2, "f"))
    report = checked(lowered_from(g.finish(g.op(op, x))[0]))
    assert report.passed, report.explain()


def test_an_ill_conditioned_model_raises_no_false_alarm():
    g = Graph()
    x, w = g.input((8, 512)), g.data((512, 16))
    nearly_cancelled = g.op("Sub", g.op("MatMul", x, w), g.op("MatMul", x, w * np.float32(1.0001)))
    report = checked(lowered_from(g.finish(nearly_cancelled)[0]))
    assert report.passed
    assert report.comparisons[0].outputs[0].relative_l2 > 1e-4


@pytest.mark.parametrize(
    "model",
    [
        parse(
            "(int64[N,6] i) => (float[N,6,2] y) { y = Gather(table, i) }",
            table=Graph().data((3, 2)),
        ),
        parse(
            "(float[N,4] x, int32[N,2] i) => (float[N,2] y) { y = GatherElements<axis=1>(x, i) }"
        ),
        parse("(float[3,5] x, int64[9,2] i) => (float[9] y) { y = GatherND(x, i) }"),
        parse("(float[N,4] x) => (float[N,4] y) { s = Sqrt(x) y = Log(s) }"),
        parse("(int32[40] a, int32[40] b) => (int32[40] y) { y = Div(a, b) }"),
        parse("(float[2,6] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }"),
    ],
)
def test_seeded_inputs_are_valid(model):
    report = checked(lowered_from(model))
    assert report.passed, report.explain()


def test_a_model_that_no_input_suits_does_not_pass():
    model = parse(
        "(int64[2] i) => (float[2] y) { j = Abs(i) k = Add(j, far) y = Gather(t, k) }",
        t=np.ones(3, "f"),
        far=np.array(9),
    )
    report = checked(lowered_from(model))
    assert not report.passed
    assert "--inputs" in report.explain()


def noisy_outputs(model, feed):
    lowered = lowered_from(model)
    reference, noise = Reference(lowered.model), Noise(Arithmetic(lowered), {}, True, seed=0)
    return *reference.run(feed).values(), *reference.run(feed, noise=noise).values()


def test_equal_elements_get_equal_noise():
    g = Graph()
    model, (feed,) = g.finish(g.op("Exp", g.input(np.tile(g.data((50,)), (4, 1)))))
    plain, noisy = noisy_outputs(model, feed)
    assert (noisy != plain).any()
    assert (noisy == noisy[0]).all()


def test_noise_leaves_a_maximum_equal_to_its_element():
    g = Graph()
    x = g.op("Exp", g.input((40, 7)))
    model, (feed,) = g.finish(g.op("Equal", x, g.op("ReduceMax", x, [1])))
    assert noisy_outputs(model, feed)[1].sum(1).tolist() == [1] * 40


def test_seeded_tokens_span_their_table_whatever_their_rows_index():
    g = Graph()
    rows = g.op("Gather", g.data((100, 2)), g.input(np.zeros(200, np.int64), name="tokens"))
    model, _ = g.finish(g.op("Gather", g.data((2,)), g.op("ArgMax", rows, axis=1)))
    lowered = lower(target, load_model(model))
    assert 90 < dict(draw_inputs(lowered, lowered.probes[0], seed=0))["tokens"].max() < 100


def test_seeded_lengths_fit_the_first_axis_that_they_mask():
    g = Graph()
    lengths = g.input(np.ones((50, 1), np.int64), name="lengths")
    model, _ = g.finish(*(g.op("Less", np.arange(n), lengths) for n in (9, 128)))
    lowered = lower(target, load_model(model))
    assert dict(draw_inputs(lowered, lowered.probes[0], seed=0))["lengths"].max() == 9


@pytest.mark.parametrize(("drift", "passes"), [(0, True), (1e-6, True), (0.1, False)])
def test_a_later_run_of_an_engine_must_be_right_too(drift, passes):
    model, (feed,) = single("Tanh", (4, 5))
    lowered = lower(target, load_model(model))
    right = lowered.replay(feed)
    drifted = {name: y * np.float32(1 + drift) for name, y in right.items()}
    comparison = verdict_on(lowered, feed, right, drifted)
    assert comparison.passed == passes
    assert ("unsteady" in comparison.outputs[0].detail) != passes
