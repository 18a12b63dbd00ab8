import numpy as np
import pytest

from tests.support.graphs import Graph, single
from tests.support.harness import check, layer_kinds, refusal
from tests.support.numbers import INTEGERS, edge_integers


@pytest.mark.parametrize("dtype", INTEGERS)
def test_every_type(dtype):
    g = Graph(28)
    a, b = edge_integers(g, dtype)[:, None], edge_integers(g, dtype)
    amounts = np.arange(-2, np.iinfo(dtype).bits + 2).astype(dtype)
    x, y, by = g.input(a), g.input(b), g.input(amounts)
    three, mask = np.array(3, dtype), np.array(63, dtype)
    expected = {
        g.op("BitwiseAnd", x, y): a & b,
        g.op("BitwiseAnd", mask, x): a & mask,
        g.op("BitwiseOr", x, b): a | b,
        g.op("BitwiseXor", x, y): a ^ b,
        g.op("BitwiseXor", a, b): a ^ b,
        g.op("BitwiseNot", x): ~a,
        g.op("BitShift", x, by, direction="LEFT"): a << amounts,
        g.op("BitShift", x, by, direction="RIGHT"): a >> amounts,
        g.op("BitShift", x, three, direction="RIGHT"): a >> three,
    }
    check(*g.finish(*expected), expected=[list(expected.values())])


def test_dynamic_shapes_and_scalars():
    g = Graph()
    x, y = g.input((2, 3), (4, 5), dtype=np.int32), g.input((), dtype=np.int32)
    check(*g.finish(g.op("BitwiseXor", x, y), g.op("BitwiseOr", y, np.int32(-77))))


def test_a_mask_of_low_bits_needs_no_table():
    assert "GATHER" not in layer_kinds(check(*single("BitwiseAnd", np.arange(-20, 20), 15)))


def test_refusals():
    assert "direction 'UP'" in refusal(*single("BitShift", np.arange(3), 1, direction="UP"))
    assert "must be integers" in refusal(*single("BitwiseNot", (3,)))
