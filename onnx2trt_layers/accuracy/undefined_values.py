"""Tells whether inputs lead a model to values that ONNX leaves open.

Those are integers that overflow, floats that do not fit the integer that they are cast to, and
NaNs, which runtimes pass on differently. Only the reference is asked, so a faulty conversion
cannot excuse itself.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnx2trt_layers.accuracy.evaluation import Evaluation, ReferenceFailure
from onnx2trt_layers.accuracy.reference_fixes import Nodes
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.frontend.protos import copy_of
from onnx2trt_layers.network import Array, DType, dtypes

#: The operators that can overflow, with the number of their first inputs that are data.
_ARITHMETIC = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Pow", "MatMul", "PRelu"), 2),
    **dict.fromkeys(("Neg", "Abs", "CumSum", "CumProd", "ReduceSum", "ReduceProd"), 1),
    **dict.fromkeys(("ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare"), 1),
    **dict.fromkeys(("Gemm", "Einsum"), 99),
}
_FLOATS = (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)


class UndefinedValues:
    def __init__(self, lowered: Lowered) -> None:
        model, proto = lowered.model, copy_of(lowered.model.proto)
        types = {name: value.dtype for name, value in lowered.net.values.items()}
        nodes = Nodes("undefined", model.opsets.get("", 1))
        #: For each new output, the range that its elements must lie in.
        self._limits: dict[str, tuple[float, float]] = {}
        for node in proto.graph.node:
            name = node.output[0] if node.output else ""
            if name in types and types[name] in _FLOATS:
                total = nodes.op("ReduceSum", nodes.op("Abs", name))
                self._limits[nodes.op("Cast", total, to=TensorProto.DOUBLE)] = 0, np.inf
            elif name in types and (exact := _in_float64(nodes, node, types)):
                low, high = dtypes.integer_range(types[name])
                # onnxruntime computes some integers in float64.
                self._limits[exact] = max(low, -(2**53)), min(high, 2**53)
        proto.graph.node.extend(nodes.made)
        del proto.graph.output[:]
        proto.graph.output.extend(
            helper.make_tensor_value_info(name, TensorProto.DOUBLE, None) for name in self._limits
        )
        self._evaluation: Evaluation | None = None
        with suppress(ReferenceFailure):
            self._evaluation = Evaluation(replace(model, proto=proto)) if self._limits else None

    def arise_from(self, feeds: Mapping[str, Array]) -> bool:
        try:
            found = self._evaluation.run(feeds) if self._evaluation else {}
        except ReferenceFailure:
            return False
        return not all(
            np.all((self._limits[name][0] <= np.trunc(array)) & (array <= self._limits[name][1]))
            for name, array in found.items()
        )


def _in_float64(nodes: Nodes, node: NodeProto, types: Mapping[str, DType]) -> str | None:
    """The result of a node that gives integers, before it is fitted into them."""
    if node.domain not in ("", "ai.onnx") or not node.input or node.input[0] not in types:
        return None
    if not dtypes.is_integer(types[node.output[0]]):
        return None
    if node.op_type in ("Cast", "CastLike") and dtypes.is_float(types[node.input[0]]):
        return nodes.op("Cast", node.input[0], to=TensorProto.DOUBLE)
    if node.op_type not in _ARITHMETIC:
        return None
    inputs = [
        nodes.op("Cast", name, to=TensorProto.DOUBLE)
        if name and index < _ARITHMETIC[node.op_type]
        else name
        for index, name in enumerate(node.input)
    ]
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    return nodes.op(node.op_type, *inputs, **attributes)
