"""Writes new ONNX nodes for a model, under names that it does not have."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx2trt_layers.frontend.protos import Names


class Nodes:
    """Collects new nodes in `made`. Their outputs are named after `stem`."""

    def __init__(self, names: Names, opset: int, stem: str = "added") -> None:
        self.names, self.opset, self._stem = names, opset, stem
        self.made: list[NodeProto] = []

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.names.fresh(f"{self._stem}/{op}") for _ in range(count)]
        self.made.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def number(self, value: Any) -> str:
        return self.constant(value, np.float32)

    def as_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)
