"""Writes new ONNX nodes for a model, under names that it does not have."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx2trt_layers.frontend.protos import Names


class Nodes:
    """Collects new nodes in `made`. Their outputs are named after `stem`, and they `label`."""

    def __init__(
        self, names: Names, stem: str = "added", label: str = "", *, opset: int = 1
    ) -> None:
        self.names, self.opset, self._stem, self._label = names, opset, stem, label
        self.made: list[NodeProto] = []

    def op(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Adds a node, and gives the name of its output."""
        output = output or self.names.fresh(self._stem)
        self.made.append(helper.make_node(op, inputs, [output], self._label, **attributes))
        return output

    def several(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.names.fresh(self._stem) for _ in range(count)]
        self.made.append(helper.make_node(op, inputs, outputs, self._label, **attributes))
        return outputs

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def number(self, value: Any) -> str:
        return self.constant(value, np.float32)

    def as_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)
