"""Writes a product as a sum of three, for FP32's precision where TensorRT would use TF32."""

from dataclasses import replace

from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.passes.internal_nodes import Namer, internal_node

PRODUCTS = ("Conv", "Gemm", "MatMul")


def is_product(node: Node) -> bool:
    return not node.domain and node.op in PRODUCTS


def with_split_operands(node: Node, new: Namer) -> list[Node]:
    """The same product as a sum of three, of parts of its operands that TF32 holds whole."""
    (result,), (x, w, *bias), given = node.outputs, node.inputs, node.attributes
    x_axis, w_axis = {
        "Conv": (1, 1),
        "Gemm": (1 - given.get("transA", 0), given.get("transB", 0)),
        "MatMul": (-1, -2),
    }[node.op]
    left, right, groups = new(f"{result}/left"), new(f"{result}/right"), given.get("group", 1)
    return [
        internal_node("Parts", node.label, [x], left, axis=x_axis, groups=groups, low_at=1),
        internal_node("Parts", node.label, [w], right, axis=w_axis, groups=1, low_at=2),
        replace(node, inputs=(left, right, *bias)),
    ]
