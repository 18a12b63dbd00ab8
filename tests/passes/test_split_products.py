import numpy as np
import pytest
from onnx import TensorProto

from tests.support.graphs import Graph
from tests.support.harness import check, layers_of


@pytest.mark.parametrize(("skip", "length"), [([], 24), (["split_products"], 8)], ids=["on", "off"])
def test_a_product_that_is_rounded_to_a_size(skip, length):
    g = Graph()
    total = g.op("MatMul", g.input(np.full((1, 8), 0.55, "f4")), np.ones((8, 1), "f4"))
    size = g.op("Cast", g.op("Ceil", g.op("Reshape", total, [1])), to=TensorProto.INT64)
    lowered = check(*g.finish(g.op("Expand", g.input(()), size)), staged=True, skip=skip)
    (product,) = layers_of(lowered.engines[0], "MATRIX_MULTIPLY")
    assert product.get_input(0).shape[-1] == length
    assert lowered.model.changes == ({} if skip else {"split_products": ("MatMul_0",)})
