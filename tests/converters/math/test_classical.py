import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import check, refusal

ML = "ai.onnx.ml"


@pytest.mark.parametrize("shapes", [[(3,)], [(4, 3), (1, 3)]], ids=str)
def test_feature_steps(shapes):
    g = Graph()
    x = g.input(*shapes)
    check(
        *g.finish(
            g.op("Binarizer", x, threshold=0.3, domain=ML),
            g.op("ArrayFeatureExtractor", x, [[2], [0]], domain=ML),
            g.op("Scaler", x, offset=[1.0, -2.0, 0.5], scale=[2.0, 3.0, -1.0], domain=ML),
            g.op("Scaler", x, offset=[1.0], scale=[-2.0], domain=ML),
        )
    )


def test_normalizer_keeps_rows_of_zeros():
    g = Graph()
    x = g.input(np.array([[1, -4, 2], [0, 0, 0], [-3, -1, -2]], np.float32))
    check(*g.finish(*[g.op("Normalizer", x, norm=n, domain=ML) for n in ("MAX", "L1", "L2")]))


@pytest.mark.parametrize("intercepts", [None, [0.5, -1.0]])
def test_linear_regressor(intercepts):
    settings = {"coefficients": [1.0, -2.0, 3.0, 0.5, 0.25, -4.0], "intercepts": intercepts}
    check(*single("LinearRegressor", (4, 3), targets=2, domain=ML, **settings))


def test_a_post_transform_is_refused():
    case = single("LinearRegressor", (4, 1), coefficients=[1.0], post_transform="PROBIT", domain=ML)
    assert "'PROBIT' is not supported" in refusal(*case)
