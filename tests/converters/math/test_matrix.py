import numpy as np
import pytest

from tests.support.graphs import Graph
from tests.support.harness import check, refusal


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 4), (4, 5)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
    ],
)
def test_matmul(a, b, fed):
    g = Graph()
    check(*g.finish(g.op("MatMul", g.input(a), g.operand(g.data(b), fed))))


def test_integer_matmul_is_exact():
    g = Graph()
    a, b = (g.random.integers(-(2**20), 2**20, shape) for shape in [(3, 4), (4, 5)])
    check(*g.finish(g.op("MatMul", g.input(a), b)), exact=True)


def test_float64_is_narrowed_with_a_note():
    g = Graph()
    lowered = check(
        *g.finish(g.op("MatMul", g.input((3, 5), dtype=np.float64), g.data((5, 4), np.float64)))
    )
    assert (
        "'x0' is float64 in the model and float32 in the plan, which loses precision."
        in lowered.net.notes
    )


@pytest.mark.parametrize("bias", [None, (), (5,), (1, 5)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm(bias, transposed):
    g = Graph()
    a = g.input(*[(4, n) if transposed else (n, 4) for n in (1, 3)])
    b, c = g.data((5, 4) if transposed else (4, 5)), None if bias is None else g.data(bias)
    check(
        *g.finish(g.op("Gemm", a, b, c, alpha=0.5, beta=-2.0, transA=transposed, transB=transposed))
    )


def test_gemm_leaves_a_vector_untransposed():
    g = Graph(opset=29)
    a, b = g.data((4,)), g.data((4, 5))
    check(*g.finish(g.op("Gemm", g.input(a), b, transA=1)), expected=[[a @ b]])


@pytest.mark.parametrize("bias", [(3, 5), (1, 1, 5)])
def test_gemm_never_broadcasts_its_product(bias):
    g = Graph()
    y = g.op("Gemm", g.input((1, 4)), g.data((4, 5)), g.data(bias))
    assert "does not broadcast to the product [1, 5]" in refusal(*g.finish(y))
