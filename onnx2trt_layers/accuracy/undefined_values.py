"""Finds the elements of the outputs that values which ONNX leaves open can reach.

Those are integers that overflow, floats that do not fit the integer that they are cast to, and
NaNs, which runtimes pass on differently. A copy of the model puts other numbers in their place,
and what then changes is open. Only the reference is asked, so a faulty conversion cannot excuse
itself.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnx2trt_layers.accuracy.compare import distance
from onnx2trt_layers.accuracy.evaluation import Evaluation, ReferenceFailure
from onnx2trt_layers.accuracy.reference_nodes import Nodes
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
#: The copy's new inputs: whether open values are replaced, and by what.
_SWITCH, _STAND_IN = "undefined/switch", "undefined/stand-in"
#: Of both signs and several sizes, so that no limit or ranking hides them all.
_STAND_INS = (1e4, -1e4, 111.0, 1.0, 0.0)


class UndefinedValues:
    def __init__(self, lowered: Lowered) -> None:
        model, proto = lowered.model, copy_of(lowered.model.proto)
        types = {name: value.dtype for name, value in lowered.net.values.items()}
        nodes = Nodes("undefined", model.opsets.get("", 1))
        for node in map(deepcopy, proto.graph.node):
            nodes.made.append(node)
            if node.output and node.output[0] in types:
                _make_replaceable(nodes, node, types)
        del proto.graph.node[:]
        proto.graph.node.extend(nodes.made)
        for name, code in ((_SWITCH, TensorProto.BOOL), (_STAND_IN, TensorProto.DOUBLE)):
            proto.graph.input.append(helper.make_tensor_value_info(name, code, []))
        self._evaluation: Evaluation | None = None
        with suppress(ReferenceFailure):
            self._evaluation = Evaluation(replace(model, proto=proto))

    def reach(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """By output, a mask of the open elements, or a scalar if even its shape is open."""

        def run(switch: bool, stand_in: float) -> dict[str, Array]:
            with suppress(ReferenceFailure):
                if self._evaluation is not None:
                    settings = {_SWITCH: np.array(switch), _STAND_IN: np.array(stand_in)}
                    return self._evaluation.run({**feeds, **settings})
            return {}  # Also where a stand-in is no valid index or size.

        plain, masks = run(False, 0.0), dict[str, Array]()
        for stand_in in _STAND_INS if plain else ():
            for name, array in run(True, stand_in).items():
                if array.shape != plain[name].shape or masks.get(name, array).ndim < array.ndim:
                    masks[name] = np.array(True)
                elif (moved := distance(array, plain[name]) > 0).any():
                    masks[name] = moved.reshape(array.shape) | masks.get(name, False)
        return masks


def _make_replaceable(nodes: Nodes, node: NodeProto, types: Mapping[str, DType]) -> None:
    """Adds nodes that put the stand-in where the result of `node` is open."""
    name = node.output[0]
    dtype, raw = types[name], f"{name}/undefined"
    if dtype in _FLOATS:
        is_open = nodes.op("IsNaN", raw)
    elif exact := _in_float64(nodes, node, types):
        low, high = dtypes.integer_range(dtype)
        # onnxruntime computes some integers in float64.
        below, above = (
            nodes.constant(n, "f8") for n in (max(low - 1, -(2**53)), min(high + 1, 2**53))
        )
        fits = nodes.op("And", nodes.op("Greater", exact, below), nodes.op("Less", exact, above))
        is_open = nodes.op("Not", fits)
    else:
        return
    node.output[0] = raw
    replaced = nodes.op("And", is_open, _SWITCH)
    wide = nodes.op("Where", replaced, _STAND_IN, nodes.op("Cast", raw, to=TensorProto.DOUBLE))
    code = helper.np_dtype_to_tensor_dtype(dtype)
    nodes.made.append(helper.make_node("Cast", [wide], [name], to=code))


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
