import onnx
import pytest

from onnx2trt_layers import ConversionError
from onnx2trt_layers.frontend.loading import read_model
from onnx2trt_layers.limits import MAX_NODES
from tests.support.files import parse


def test_too_many_nodes_are_refused_before_any_is_decoded():
    """Decoding would complain that these all have the same output."""
    model = parse("(float[2] x) => (y) { y = Neg(x) }")
    model.graph.MergeFromString(
        onnx.GraphProto(node=model.graph.node).SerializeToString() * MAX_NODES
    )
    with pytest.raises(ConversionError, match="it has 500001 nodes, and the limit is 500000"):
        read_model(model)
