"""Keeps onnxruntime's 8-bit products exact.

On x86 processors without VNNI, it multiplies uint8 by int8 with an instruction that saturates at
16 bits. Its own remedy is a graph optimization, and those are off here. Adding 128 to the int8
operand and to its zero point changes no result, and leads to a kernel that does not saturate.
"""

from itertools import chain
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from onnx2trt_layers.accuracy.reference.rewriting import rewrite_nodes
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import (
    Names,
    all_graphs,
    all_nodes,
    element_types,
    opset_versions,
)

#: For the input of each product and then its weights, the positions of a tensor and its zero point.
_OPERANDS = {
    "ConvInteger": ((0, 2), (1, 3)),
    "MatMulInteger": ((0, 2), (1, 3)),
    "QLinearConv": ((0, 2), (3, 5)),
    "QLinearMatMul": ((0, 2), (3, 5)),
    "QGemm": ((0, 2), (3, 5)),
    "QAttention": ((0, 6), (1, 7)),
    "MatMulIntegerToFloat": ((0, 4), (1, 5)),
    "DynamicQuantizeMatMul": ((0, 0), (1, 3)),
    "DynamicQuantizeLSTM": ((0, 0), (1, 9), (2, 11)),
}


def avoid_saturation(proto: onnx.ModelProto, names: Names) -> None:
    """Makes both operands of each mixed product unsigned."""
    if not any(node.op_type in _OPERANDS for node in all_nodes(proto)):
        return
    types, opset = element_types(proto), opset_versions(proto.opset_import).get("", 1)

    def unsigned(
        nodes: Nodes, node: onnx.NodeProto, attributes: dict[str, Any]
    ) -> list[str] | None:
        operands, inputs = _OPERANDS[node.op_type], [*node.input, *[""] * 12]
        found = [types.get(inputs[tensor]) or types.get(inputs[zero]) for tensor, zero in operands]
        signed = [x for x, code in zip(operands, found, strict=True) if code == TensorProto.INT8]
        if not all(found) or len(signed) in (0, len(operands)):
            return None
        for position in (positions := list(chain(*signed))):
            shifted = nodes.constant(128, np.int32)
            if inputs[position]:
                wide = nodes.op("Cast", inputs[position], to=TensorProto.INT32)
                shifted = nodes.op("Add", wide, shifted)
            inputs[position] = nodes.op("Cast", shifted, to=TensorProto.UINT8)
        del inputs[max(len(node.input), max(positions) + 1) :]
        count = len(node.output)
        return nodes.several(node.op_type, count, *inputs, domain=node.domain, **attributes)

    for graph in all_graphs(proto):
        rewrite_nodes(graph, names, opset, {f"*.{op}": unsigned for op in _OPERANDS})
