import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import check, refusal

MS = "com.microsoft"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gelus(dtype):
    g = Graph()
    x, bias = g.input((2, 3, 5), (1, 4, 5), dtype=dtype), g.data((5,), dtype)
    nodes = [("Gelu",), ("BiasGelu", bias), ("FastGelu",), ("FastGelu", bias), ("QuickGelu",)]
    outputs = [g.op(op, x, *rest, domain=MS) for op, *rest in nodes]
    check(*g.finish(*outputs, g.op("QuickGelu", x, alpha=1.0, domain=MS)))


@pytest.mark.parametrize(
    ("a", "b", "settings"),
    [
        ((2, 4, 3), (5, 4), {"transA": 1, "transB": 1, "alpha": -0.5}),
        ((4,), (2, 4, 5), {"transA": 1}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((4, 2, 3), (2, 4, 5), {"transBatchA": 1, "transA": 1}),
    ],
)
def test_fused_matmul(a, b, settings):
    g = Graph()
    check(*g.finish(g.op("FusedMatMul", g.input(a), g.input(b), domain=MS, **settings)))


def test_fused_gemm():
    g = Graph()
    operands = g.input((3, 4), (1, 4)), g.data((5, 4)), g.data((5,))
    activations = {
        **{name: {} for name in ("Relu", "Sigmoid", "Tanh", "Softsign", "Softplus")},
        **{name: {"activation_alpha": 0.3} for name in ("LeakyRelu", "Elu", "ThresholdedRelu")},
        "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
        "Selu": {"activation_alpha": 1.5, "activation_gamma": 0.7},
    }
    outputs = [
        g.op("FusedGemm", *operands, transB=1, beta=0.5, activation=name, domain=MS, **settings)
        for name, settings in activations.items()
    ]
    check(*g.finish(*outputs))


@pytest.mark.parametrize(
    ("activation", "parameters", "residual"),
    [
        ("Relu", None, True),
        ("Clip", [-0.5, 2.0], False),
        ("HardSigmoid", [0.1, 0.4], False),
        ("HardSwish", None, False),
    ],
)
def test_fused_conv(activation, parameters, residual):
    g = Graph()
    operands = [g.input((2, 4, 5, 6)), g.data((6, 2, 3, 2)), g.data((6,))]
    operands += [g.input((2, 6, 4, 3))] if residual else []
    settings = {"group": 2, "pads": [1, 0, 0, 1], "strides": [1, 2], "activation": activation}
    y = g.op("FusedConv", *operands, activation_params=parameters, domain=MS, **settings)
    check(*g.finish(y))


def test_an_unknown_activation_is_refused():
    case = single("FusedGemm", (2, 3), np.ones((3, 4), np.float32), activation="Wiggle", domain=MS)
    assert "'Wiggle' is not supported" in refusal(*case)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
def test_skip_normalizations(op, vectors, dtype):
    g = Graph()
    x, skip = (g.input((2, 3, 8), (1, 5, 8), dtype=dtype) for _ in range(2))
    weights = [g.data((8,), dtype) for _ in range(vectors)]
    outputs = g.op(op, x, skip, *weights, outputs=4, epsilon=0.01, domain=MS)
    check(*g.finish(*outputs, g.op(op, x, skip, weights[0], domain=MS)))


def test_simplified_layer_normalization():
    g = Graph()
    x = g.input((2, 3, 8), (1, 3, 8))
    check(*g.finish(g.op("SimplifiedLayerNormalization", x, g.data((3, 8)), axis=1)))


@pytest.mark.parametrize(
    ("segments", "mask", "positions"),
    [(True, False, False), (False, True, False), (True, True, True)],
)
def test_embed_layer_normalization(segments, mask, positions):
    g = Graph()

    def ids(limit):
        return g.input(*[g.random.integers(0, limit, s, np.int32) for s in [(2, 6), (3, 4)]])

    inputs = [ids(20), ids(2) if segments else None, g.data((20, 8)), g.data((6, 8))]
    inputs += [g.data((2, 8)) if segments else None, g.data((8,)), g.data((8,))]
    inputs += [ids(2) if mask else None, ids(6) if positions else None]
    check(*g.finish(*g.op("EmbedLayerNormalization", *inputs, outputs=3, domain=MS)))
