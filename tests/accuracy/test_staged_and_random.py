"""The check of models that choose by their data, or by chance."""

import numpy as np
import pytest
from onnx import TensorProto

import onnx2trt_layers
from onnx2trt_layers import converter, layers
from onnx2trt_layers.accuracy.inputs.sample_set import Sample
from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs
from onnx2trt_layers.accuracy.random_models import judge_free_run
from onnx2trt_layers.accuracy.reference.fixed_noise import with_fixed_noise
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy.verdict.trial import Judge
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.passes.order import load_model
from tests.compiler.stages.test_cuts import lowered_with, stretcher
from tests.support.graphs import Graph
from tests.support.harness import check, target
from tests.support.tf32 import replay_in_tf32
from tests.support.verdicts import verdict_on


def noisy(op, opset=21, **attributes):
    g = Graph(opset)
    x = g.input((2, 50), (3, 70))
    chance = g.op("Sigmoid", x)
    drawn = g.op(op, *([] if "shape" in attributes else [chance]), **attributes)
    return g.finish(g.op("Neg", drawn), chance)


@pytest.mark.parametrize(
    ("op", "opset", "attributes"),
    [
        ("RandomNormalLike", 21, {"mean": 2.0, "scale": 3.0}),
        ("RandomUniformLike", 9, {"low": -1.0}),
        ("RandomUniform", 11, {"shape": [3, 4]}),
        ("Bernoulli", 15, {}),
        ("Multinomial", 13, {"sample_size": 3}),
    ],
)
def test_both_sides_get_the_same_noise(op, opset, attributes):
    accuracy = onnx2trt_layers.convert(noisy(op, opset, **attributes)[0]).report.accuracy
    assert accuracy.passed
    assert "the same noise" in accuracy.reference


def test_a_fault_behind_the_noise_is_found():
    @converter("Neg")
    def wrong(net, x):
        return x

    assert not onnx2trt_layers.verify(noisy("RandomNormalLike")[0], converters=[wrong]).passed


def test_the_real_engine_is_compared_where_noise_does_not_reach():
    model, (feeds, _) = noisy("RandomNormalLike")
    real = lower(target, load_model(model))
    twin = lower(target, with_fixed_noise(real.model))
    judge = Judge(twin, Reference(twin.model), Tolerance())
    sample = Sample(feeds, judge.reference.run(feeds))

    def verdicts(outputs):
        comparison = judge_free_run(judge, sample, outputs, Reference(real.model))
        return [error.passed for error in comparison.outputs]

    outputs = real.replay(feeds)
    assert verdicts(outputs) == [True, True]
    assert verdicts({name: array * 1.1 for name, array in outputs.items()}) == [False, True]
    assert verdicts({name: array * np.nan for name, array in outputs.items()}) == [False, False]


def test_a_near_tie_may_go_either_way_but_not_a_far_one():
    model, (feeds, _) = stretcher(2)
    feeds["x0"][0, 0, 0] = 0  # Its duration is exactly 1.
    staged = lowered_with(model)
    length = staged.trace(feeds)["frames"]
    for factor, passes in ((1 + 1e-6, True), (1.01, False)):
        hooks = {"Mul_1_out0": lambda array, factor=factor: array * factor}
        traced = staged.trace(feeds, lambda stage, fed, hooks=hooks: stage.replay(fed, hooks))
        assert traced["frames"] > length
        assert verdict_on(staged, feeds, traced).passed == passes


def test_a_wrong_choice_is_found():
    @converter("Ceil")
    def wrong(net, x):
        return layers.unary("ROUND", x)

    assert not onnx2trt_layers.verify(stretcher(2)[0], converters=[wrong]).passed


def test_what_is_rounded_to_a_size_does_not_suffer_from_tf32():
    g = Graph()
    x = g.op("Conv", g.input((1, 6, 20)), g.data((4, 3, 3)), g.data((4,)), group=2)
    x = g.op("MatMul", g.op("Reshape", x, [4, 18]), g.data((18, 7)))
    x = g.op("Gemm", x, g.data((5, 7)), g.data((5,)), transB=1, alpha=0.5)
    total = g.op("ReduceSum", g.op("Ceil", g.op("Abs", x)), keepdims=0)
    model, feeds = g.finish(g.op("Range", 0, g.op("Cast", total, to=TensorProto.INT64), 1), x)
    lowered = check(model, feeds, staged=True)
    exact, on_gpu = lowered.replay(feeds[0])[x], replay_in_tf32(lowered, feeds[0])[x]
    assert np.abs(on_gpu - exact).max() < 3e-5 * np.abs(exact).max()


def test_seeded_lengths_fit_their_axis_and_rates_are_positive():
    g = Graph()
    ids, lengths = g.input((1, 5), (3, 8)), g.input((1,), (3,), dtype=np.int64)
    steps = g.op("Range", 0, g.op("Gather", g.op("Shape", ids), 1), 1)
    mask = g.op("Less", g.op("Unsqueeze", steps, [0]), g.op("Unsqueeze", lengths, [1]))
    lowered = lowered_with(g.finish(mask)[0], shapes={ids: (4, 30), lengths: (4,)})
    drawn = dict(draw_inputs(lowered, lowered.probes[0], 0))[lengths]
    assert drawn.max() == 30
    assert drawn.min() >= 15
    lowered = lowered_with(stretcher(1)[0])
    assert all(dict(draw_inputs(lowered, lowered.probes[0], n))["rate"] > 0.5 for n in range(9))
