import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, layer_kinds, layers_of, refusal

ACTIVATIONS = [
    *((op, {}) for op in ("Relu", "Sigmoid", "Tanh", "Softsign", "Softplus", "Mish", "HardSwish")),
    *((op, {}) for op in ("Elu", "Selu", "Gelu", "Swish", "LeakyRelu", "Shrink", "HardSigmoid")),
    *((op, {"alpha": 0.75}) for op in ("Elu", "LeakyRelu", "ThresholdedRelu", "Swish")),
    ("LeakyRelu", {"alpha": -2.0}),
    ("Selu", {"alpha": 0.5, "gamma": 3.0}),
    ("HardSigmoid", {"alpha": 0.4, "beta": 0.3}),
    ("Gelu", {"approximate": "tanh"}),
    ("Shrink", {"bias": 0.25, "lambd": 1.5}),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [2, 200])
def test_activations(dtype, scale):
    g = Graph(24)
    x = g.input(*((g.data(shape) * scale).astype(dtype) for shape in ((3, 17), (5, 17))))
    check(*g.finish(*(g.op(op, x, **attributes) for op, attributes in ACTIVATIONS)))


def test_celu():
    g = Graph()
    x = g.input((4, 9))
    check(*g.finish(*(g.op("Celu", x, alpha=alpha) for alpha in (1.0, 2.5, -1.5))))


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_integers(dtype):
    g = Graph()
    a = g.data((4, 9), np.int8).astype(dtype) // 4
    x, low, high = g.input(a), np.array(-5, dtype), np.array(9, dtype)
    check(*g.finish(g.op("Relu", x), g.op("Clip", x, low, high), g.op("Shrink", x, lambd=2.5)))


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32])
def test_prelu(dtype):
    g = Graph()
    x = g.input((2, 3, 4, 5), (1, 3, 6, 5), dtype=dtype)
    slopes = [g.data((3, 1, 1), dtype), g.data((), dtype), g.input((5,), dtype=dtype)]
    check(*g.finish(*(g.op("PRelu", x, slope) for slope in slopes)))


@pytest.mark.parametrize(
    "case",
    [single("Clip", (3, 9), -0.5, 0.75), single("Clip", (3, 9), min=-0.5, max=0.75, opset=7)],
)
def test_fixed_limits_are_one_activation(case):
    lowered = check(*case, exact=True)
    assert layer_kinds(lowered) == ["ACTIVATION"]
    (layer,) = layers_of(lowered, "ACTIVATION")
    assert (layer.type.name, layer.alpha, layer.beta) == ("CLIP", -0.5, 0.75)


@pytest.mark.parametrize("dtype", FLOATS)
def test_other_limits(dtype):
    g = Graph()
    x = g.input((3, 9), dtype=dtype)
    zero, low, high, endless = (np.array(n, dtype) for n in (0, -0.5, 0.75, np.inf))
    limits = [(), (zero,), (low,), (None, high), (low, high), (high, low), (low, endless)]
    limits.append((g.input(low), g.input(high)))
    check(*g.finish(*(g.op("Clip", x, *pair) for pair in limits)), exact=True)


def test_gated_units_expand():
    g = Graph(29)
    a, b = g.input((2, 6), (3, 6)), g.input((2, 6), (3, 6))
    gelus = [g.op("GeGLU", a, b, approximate=kind) for kind in ("none", "tanh")]
    check(*g.finish(*gelus, g.op("SwiGLU", a, b, alpha=0.5)))


def test_refusals():
    assert "approximate 'fast'" in refusal(*single("Gelu", (3,), approximate="fast"))
    assert "alpha must not be 0" in refusal(*single("Celu", (3,), alpha=0.0))
