import pytest

from tests.support.graphs import Graph
from tests.support.harness import check, layers_of


@pytest.mark.parametrize(
    ("skip", "order", "changes"),
    [
        ([], [3, 0, 2], {"shortcuts_first": ("Conv_3",)}),
        (["shortcuts_first"], [0, 2, 3], {}),
    ],
    ids=["on", "off"],
)
def test_the_order_of_a_projection_block(skip, order, changes):
    g = Graph()
    x = g.input((2, 3, 5, 7))
    branch = g.op("Conv", g.op("Relu", g.op("Conv", x, g.data((4, 3, 1, 1)))), g.data((4, 4, 1, 1)))
    lowered = check(
        *g.finish(g.op("Add", branch, g.op("Conv", x, g.data((4, 3, 1, 1))))), skip=skip
    )
    assert [c.metadata for c in layers_of(lowered, "CONVOLUTION")] == [f"Conv_{n}" for n in order]
    assert lowered.model.changes == changes
