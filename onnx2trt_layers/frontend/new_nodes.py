"""Writes nodes for an edited copy of a model."""

from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from onnx2trt_layers.frontend.protos import Names


class NewNodes:
    """Collects nodes whose outputs get fresh names from `stem`. All of them are called `label`."""

    def __init__(self, names: Names, stem: str, label: str = "") -> None:
        self._names, self._stem, self._label = names, stem, label
        self.made: list[NodeProto] = []

    def op(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Adds a node, and gives the name of its output."""
        output = output or self._names.fresh(self._stem)
        self.made.append(helper.make_node(op, inputs, [output], self._label, **attributes))
        return output

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))
