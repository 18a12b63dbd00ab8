"""Keeps onnxruntime's 8-bit products exact.

On x86 processors without VNNI, it multiplies uint8 by int8 with an instruction that saturates at
16 bits. Its own remedy is a graph optimization, and those are off here. Adding 128 to the int8
operand and to its zero point changes no result, and leads to a kernel that does not saturate.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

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


def has_integer_products(graph: onnx.GraphProto) -> bool:
    return any(node.op_type in _OPERANDS for node in graph.node)


def element_types(graphs: Sequence[onnx.GraphProto]) -> dict[str, int]:
    types = {}
    for graph in graphs:
        for info in (*graph.input, *graph.value_info, *graph.output):
            types[info.name] = info.type.tensor_type.elem_type
        types.update({tensor.name: tensor.data_type for tensor in graph.initializer})
    return types


def make_mixed_products_unsigned(graph: onnx.GraphProto, types: Mapping[str, int]) -> None:
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        operands = _OPERANDS.get(node.op_type, ())
        names = [*node.input, *[""] * 12]
        found = [types.get(names[tensor]) or types.get(names[zero]) for tensor, zero in operands]
        signed = [
            pair for pair, code in zip(operands, found, strict=True) if code == TensorProto.INT8
        ]
        if not all(found) or len(signed) == len(operands):
            continue
        positions = list(chain(*signed))
        node.input.extend([""] * (max(positions, default=0) + 1 - len(node.input)))
        for position in positions:
            node.input[position] = f"{''.join(node.output)}/unsigned/{position}"
            for added in reversed(_plus_128(names[position], node.input[position])):
                graph.node.insert(index, added)


def _plus_128(source: str, target: str) -> list[onnx.NodeProto]:
    """Nodes that make the uint8 `target`. Without a `source` it is just 128."""
    if not source:
        value = numpy_helper.from_array(np.array(128, np.uint8))
        return [helper.make_node("Constant", [], [target], value=value)]
    value = numpy_helper.from_array(np.array(128, np.int32))
    wide, shift, shifted = (f"{target}/{step}" for step in ("wide", "shift", "shifted"))
    return [
        helper.make_node("Constant", [], [shift], value=value),
        helper.make_node("Cast", [source], [wide], to=TensorProto.INT32),
        helper.make_node("Add", [wide, shift], [shifted]),
        helper.make_node("Cast", [shifted], [target], to=TensorProto.UINT8),
    ]
