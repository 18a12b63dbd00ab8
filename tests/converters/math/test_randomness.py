"""No runtime's numbers can be matched, so these tests look at the distributions."""

import numpy as np
import pytest
from onnx import TensorProto

from onnx2trt_layers.runtime.runner import Runner, unusable_gpu
from tests.support.graphs import BF16, Graph, single
from tests.support.harness import lower_for, trt


def draws(model, feeds):
    """The outputs for the first feed: the replay's, and the engine's if it can run."""
    lowered = lower_for(model, feeds)
    plan = lowered.build()
    runs = [lowered.replay, *([] if unusable_gpu(trt) else [Runner(trt, plan).run])]
    return [output for run in runs for output in run(feeds[0]).values()]


@pytest.mark.parametrize("like", [False, True])
@pytest.mark.parametrize(
    ("op", "settings", "mean", "deviation"),
    [
        ("RandomNormal", {"mean": -3.0, "scale": 2.0}, -3, 2),
        ("RandomUniform", {"low": -5.0, "high": 1.0}, -2, 3**0.5),
    ],
)
def test_mean_and_deviation(op, settings, mean, deviation, like):
    g = Graph(22)
    x = g.input(np.zeros((100, 200), np.float32), *[(3, 4)] * like)
    noise = g.op(f"{op}Like", x, **settings) if like else g.op(op, shape=[100, 200], **settings)
    for sample in draws(*g.finish(g.op("Add", x, noise))):
        assert sample.shape == (100, 200)
        assert (sample.mean(), sample.std()) == pytest.approx((mean, deviation), abs=0.1)


@pytest.mark.parametrize(
    ("code", "dtype"), [(TensorProto.FLOAT16, np.float16), (TensorProto.BFLOAT16, BF16)]
)
def test_dtype_overrides_that_of_the_input(code, dtype):
    for sample in draws(*single("RandomUniformLike", np.array(7, np.int32), opset=22, dtype=code)):
        assert (sample.dtype, sample.shape) == (dtype, ())
        assert 0 <= sample <= 1


def test_two_nodes_draw_different_numbers():
    g = Graph()
    x = g.input((5000,))
    outputs = draws(*g.finish(g.op("RandomNormalLike", x), g.op("RandomNormalLike", x)))
    for first, second in zip(outputs[::2], outputs[1::2], strict=True):
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_bernoulli():
    chances = np.tile(np.array([0, 0.2, 0.9, 1], np.float32), (5000, 1))
    for sample in draws(*single("Bernoulli", chances, dtype=TensorProto.BOOL)):
        assert sample.dtype == np.bool_
        assert sample.mean(0) == pytest.approx(chances[0], abs=0.03)
        assert sample[:, 3].all()
        assert not sample[:, 0].any()


def test_multinomial():
    chances = np.array([[0.1, 0.0, 0.6, 0.3], [0.5, 0.25, 0.25, 0.0]], np.float32)
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 100
    g = Graph()
    for sample in draws(*g.finish(g.op("Multinomial", g.input(logits, (1, 3)), sample_size=5000))):
        assert (sample.dtype, sample.shape) == (np.int32, (2, 5000))
        found = np.array([np.bincount(row, minlength=4) / 5000 for row in sample])
        assert found == pytest.approx(chances, abs=0.04)
        assert not found[chances == 0].any()


def test_the_report_says_that_a_seed_is_ignored():
    lowered = lower_for(*single("RandomNormalLike", (2, 3), seed=1.0))
    assert any("'seed' attribute is ignored" in note for note in lowered.net.notes)
