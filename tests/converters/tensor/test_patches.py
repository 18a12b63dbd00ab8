import math

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tests.support.graphs import Graph, single
from tests.support.harness import FLOATS, check, for_all, refusal


@st.composite
def columns(draw):
    g = Graph(18, draw(st.integers(0, 99)))
    rank = draw(st.sampled_from([1, 2, 2, 3]))

    def each(low, high, count=rank):
        return np.array([draw(st.integers(low, high)) for _ in range(count)])

    block, strides, dilations, pads = each(1, 3), each(1, 4), each(1, 2), each(0, 2, 2 * rank)
    smallest = each(5, 7)
    images = [smallest, smallest + each(0, 3)][: draw(st.integers(1, 2))]
    room = pads[:rank] + pads[rank:] - (block - 1) * dilations - 1
    shapes = [(2, 3 * math.prod(block), math.prod((n + room) // strides + 1)) for n in images]
    image = g.input(*images) if len(images) > 1 else images[0]
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    attributes = {name: entries.tolist() for name, entries in attributes.items()}
    return g.finish(g.op("Col2Im", g.input(*shapes), image, block, **attributes))


@for_all(columns(), 10)
def test_any_col2im(case):
    model, feeds = case
    evaluator = ReferenceEvaluator(model)  # onnxruntime misplaces the pads of volumes.
    check(model, feeds, expected=[evaluator.run(None, feed) for feed in feeds])


@pytest.mark.parametrize("dtype", [*FLOATS[1:], np.int8, np.int64])
def test_overlapping_blocks_add_up(dtype):
    x = np.array([[[1, 2, 3], [10, -20, 30]]]).astype(dtype)
    expected = np.array([[[1, 12, -17, 30]]]).astype(dtype)
    check(*single("Col2Im", x, [4], [2]), expected=[[expected]])


def test_a_wrong_number_of_blocks_is_refused():
    assert "has [3] blocks" in refusal(*single("Col2Im", (1, 2, 4), [4], [2]))


@pytest.mark.parametrize("fed", [False, True])
def test_center_crop_pad_crops_or_pads_as_the_size_demands(fed):
    g = Graph(18)
    x = g.input((3, 8, 2), (8, 3, 2), (5, 6, 2))
    check(*g.finish(g.op("CenterCropPad", x, g.operand([6, 5], fed), axes=[1, -3])), exact=True)
