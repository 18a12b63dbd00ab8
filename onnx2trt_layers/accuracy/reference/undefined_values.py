"""Finds the elements of the outputs that values which ONNX leaves open can reach.

Those are integers that overflow, floats that do not fit the integer that they become, and NaNs and
quotients by zero, which runtimes pass on differently. A copy of the model puts other numbers in
their place, and what then changes is open. Only the reference is asked, so a faulty conversion
cannot excuse itself.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnx2trt_layers.accuracy.distances import distance
from onnx2trt_layers.accuracy.reference.evaluation import Evaluation, ReferenceFailure
from onnx2trt_layers.accuracy.reference.model_copy import without_weights
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import Names, replace_all
from onnx2trt_layers.network import Array, DType, dtypes

#: The operators that can overflow, with the number of their first inputs that are data.
_ARITHMETIC = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Pow", "MatMul", "PRelu"), 2),
    **dict.fromkeys(("Neg", "Abs", "CumSum", "CumProd", "ReduceSum", "ReduceProd"), 1),
    **dict.fromkeys(("ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare"), 1),
    **dict.fromkeys(("Gemm", "Einsum"), 99),
}
_FLOATS = (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)
#: Of both signs and several sizes, so that no limit or ranking hides them all.
_STAND_INS = (1e4, -1e4, 111.0, 1.0, 0.0)


class UndefinedValues:
    def __init__(self, lowered: Lowered, *, only_levels: bool = False) -> None:
        """`only_levels` leaves open just the level that a NaN is quantized to."""
        model, proto = lowered.model, without_weights(lowered.model)
        types = {name: value.dtype for name, value in lowered.net.values.items()}
        nodes = Nodes(Names(proto))
        #: The new inputs: whether open values are replaced, and by what.
        self._knobs = nodes.names.fresh("switch"), nodes.names.fresh("stand-in")
        for node in map(deepcopy, proto.graph.node):
            nodes.made.append(node)
            is_open = node.op_type == "QuantizeLinear" or not only_levels
            if is_open and node.output and node.output[0] in types:
                _make_replaceable(nodes, node, types, *self._knobs)
        replace_all(proto.graph.node, nodes.made)
        for name, code in zip(self._knobs, (TensorProto.BOOL, TensorProto.DOUBLE), strict=True):
            proto.graph.input.append(helper.make_tensor_value_info(name, code, []))
        self._evaluation: Evaluation | None = None
        with suppress(ReferenceFailure):
            self._evaluation = Evaluation(proto, model)

    def reach(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """By output, a mask of the open elements, or a scalar if even its shape is open."""

        def run(switch: bool, stand_in: float) -> dict[str, Array]:
            with suppress(ReferenceFailure):
                if self._evaluation is not None:
                    settings = dict(
                        zip(self._knobs, map(np.array, (switch, stand_in)), strict=True)
                    )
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


def _make_replaceable(
    nodes: Nodes, node: NodeProto, types: Mapping[str, DType], switch: str, stand_in: str
) -> None:
    """Adds nodes that put the stand-in where the result of `node` is open."""
    name = node.output[0]
    dtype, raw = types[name], nodes.names.fresh(name)
    if dtype in _FLOATS:
        is_open = nodes.op("IsNaN", raw)
        if node.op_type in ("Div", "Reciprocal"):
            divisor = nodes.op("Abs", nodes.op("Cast", node.input[-1], to=TensorProto.DOUBLE))
            is_zero = nodes.op("Less", divisor, nodes.constant(5e-324, "f8"))
            is_open = nodes.op("Or", is_open, is_zero)
    elif node.op_type == "QuantizeLinear" and dtype.kind in "iu":
        is_open = nodes.op("IsNaN", nodes.op("Cast", node.input[0], to=TensorProto.DOUBLE))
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
    replaced = nodes.op("And", is_open, switch)
    wide = nodes.op("Where", replaced, stand_in, nodes.op("Cast", raw, to=TensorProto.DOUBLE))
    nodes.op("Cast", wide, output=name, to=helper.np_dtype_to_tensor_dtype(dtype))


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
