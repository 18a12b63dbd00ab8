import pytest

from onnx2trt_layers.compiler.stages.staged import Staged
from tests.support.graphs import Graph
from tests.support.harness import check


@pytest.mark.parametrize("on", [True, False])
def test_a_masked_update_needs_no_second_engine(on):
    g = Graph()
    x = g.input((5, 7))
    places = g.op("Transpose", g.op("NonZero", g.op("Greater", x, 0.0)))
    case = g.finish(g.op("ScatterND", x, places, g.op("Exp", g.op("GatherND", x, places))))
    lowered = check(*case, staged=True, skip=[] if on else ["masks_to_select"])
    assert isinstance(lowered, Staged) != on
    assert list(lowered.model.changes) == ["masks_to_select" if on else "pad_selections"]
