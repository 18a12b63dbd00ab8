from tests.support.graphs import Graph
from tests.support.harness import check, refusal


def positives():
    g = Graph()
    x = g.input((9,))
    return g.finish(g.op("Compress", x, g.op("Greater", x, 0.0)))


def test_on():
    changes = check(*positives(), staged=True, exact=True).model.changes
    assert changes == {"pad_selections": ("Compress_1",)}


def test_off():
    assert "Compress_1" in refusal(*positives(), staged=True, skip=["pad_selections"])
