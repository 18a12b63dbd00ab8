"""The registry of converters and the walk that calls them. This is what converters import."""

from onnx2trt_layers.lowering.arguments import Constant, Ints, NodeInfo, Sizes
from onnx2trt_layers.lowering.registry import converter, plugin_converter
from onnx2trt_layers.lowering.scope import Item
from onnx2trt_layers.lowering.subgraph import Subgraph

__all__ = [
    "Constant",
    "Ints",
    "Item",
    "NodeInfo",
    "Sizes",
    "Subgraph",
    "converter",
    "plugin_converter",
]
