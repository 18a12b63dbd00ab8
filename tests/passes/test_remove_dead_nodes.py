import numpy as np

from tests.support.graphs import Graph
from tests.support.harness import check, refusal
from tests.support.subgraphs import if_


def with_dead_nodes():
    g = Graph()
    x = g.input((2, 3))
    g.op("Relu", g.op("Mystery", x))

    def then(b):
        b.op("Riddle", x)
        return b.op("Neg", x)

    return g.finish(if_(g, g.input(np.True_, np.False_), then, lambda b: x))


def test_on():
    changes = check(*with_dead_nodes()).model.changes
    assert changes == {"remove_dead_nodes": ("Mystery_0", "Relu_1", "g1_Riddle_0")}


def test_off():
    assert "no converter for Mystery" in refusal(*with_dead_nodes(), skip=["remove_dead_nodes"])
