"""Real models as onnxruntime's two optimizers leave them."""

import onnx
import onnxruntime
import pytest

from models.catalog import fetch
from onnx2trt_layers import convert

pytestmark = pytest.mark.models


def convert_and_check(path, operators):
    assert {node.op_type for node in onnx.load(path).graph.node if node.domain} >= operators
    assert convert(path).report.accuracy.passed


@pytest.mark.parametrize(
    ("name", "operators"),
    [("minilm", {"BiasGelu", "FusedMatMul"}), ("ppocr-rec", {"FusedConv", "QuickGelu"})],
)
def test_saved_by_a_session(name, operators, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "model.onnx")
    onnxruntime.InferenceSession(fetch(name), options, ["CPUExecutionProvider"])
    convert_and_check(tmp_path / "model.onnx", operators)


@pytest.mark.parametrize(
    ("attention", "half"), [("Attention", True), ("MultiHeadAttention", False)]
)
def test_saved_by_the_transformer_optimizer(attention, half, tmp_path):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    options = optimizer.FusionOptions("bert")
    options.use_multi_head_attention = attention == "MultiHeadAttention"
    model = optimizer.optimize_model(str(fetch("minilm")), "bert", 12, 384, options, opt_level=0)
    if half:
        model.convert_float_to_float16()
    model.save_model_to_file(str(tmp_path / "model.onnx"))
    fused = {attention, "EmbedLayerNormalization", "SkipLayerNormalization", "BiasGelu"}
    convert_and_check(tmp_path / "model.onnx", fused)
