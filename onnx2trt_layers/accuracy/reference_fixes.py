"""Rewrites the nodes for which onnxruntime departs from ONNX, or picks one of several answers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnx2trt_layers.frontend.protos import domain_name
from onnx2trt_layers.lowering.sensitivity import COMPARISONS

_FIRST_OPSET_WITH_FED_PADS = 11


class Nodes:
    """New nodes, whose outputs are named after `stem`."""

    def __init__(self, stem: str, opset: int) -> None:
        self._stem, self.opset = stem, opset
        self.made: list[NodeProto] = []

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self._stem}/reference/{len(self.made)}"
        self.made.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))


#: Gives the name of the node's result, or None to leave the node, which it may have edited.
Fix = Callable[[Nodes, NodeProto, dict[str, Any]], str | None]


def fix_nodes(graph: GraphProto, opset: int) -> None:
    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type in _FIXES and not domain_name(node.domain) and node.input and node.output:
            nodes = Nodes(node.output[0], opset)
            attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
            if result := _FIXES[node.op_type](nodes, node, attributes):
                nodes.made.append(helper.make_node("Identity", [result], node.output[:1]))
                del graph.node[position]
                for made in reversed(nodes.made):
                    graph.node.insert(position, made)


def _transform_in_float64(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    """In float32, onnxruntime is off by 1e-4 unless the length is a power of two."""
    floats = (0, 2) if node.op_type == "STFT" else (0,)
    inputs = [
        nodes.op("Cast", name, to=TensorProto.DOUBLE) if name and index in floats else name
        for index, name in enumerate(node.input)
    ]
    return nodes.op("CastLike", nodes.op(node.op_type, *inputs, **attributes), node.input[0])


def _centred_variance(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    """onnxruntime subtracts two squares, which cancel, and gives NaN where the variance is 0."""
    x, axes = node.input[0], attributes.get("axes", [0, 2, 3])
    if nodes.opset >= 18:
        mean = nodes.op("ReduceMean", x, nodes.constant(axes))
    else:
        mean = nodes.op("ReduceMean", x, **({"axes": axes} if axes else {}))
    centred = nodes.op("Sub", x, mean)
    result = nodes.op(node.op_type, centred, **attributes)
    return nodes.op("Where", nodes.op("IsNaN", result), centred, result)


def _sorted(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> None:
    """`sorted=0` allows any order, and ours is the sorted one."""
    for attribute in node.attribute:
        if attribute.name == "sorted":
            attribute.i = 1


def _rounded_operands(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    """onnxruntime keeps some float16 tensors in float32, where they differ from their own copies.

    Two nodes in a row that only move data make it round.
    """
    rounded = [nodes.op("Identity", nodes.op("Identity", name)) for name in node.input]
    return nodes.op(node.op_type, *rounded, **attributes)


def _padded_pool(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str | None:
    """For `SAME`, onnxruntime pads a pool as if it were not dilated."""
    mode, dilations = attributes.pop("auto_pad", b""), np.array(attributes.get("dilations", [1]))
    if not mode.startswith(b"SAME") or dilations.max(initial=1) == 1 or any(node.output[1:]):
        return None
    if nodes.opset < _FIRST_OPSET_WITH_FED_PADS:
        return None
    op, constant, x, rank = nodes.op, nodes.constant, node.input[0], len(dilations)
    extents = (np.array(attributes["kernel_shape"]) - 1) * dilations + 1
    strides = constant(attributes.get("strides", [1] * rank))
    last = op("Sub", op("Gather", op("Shape", x), constant(range(2, 2 + rank))), constant(1))
    total = op("Sub", constant(extents - 1), op("Mod", last, strides))
    total = op("Where", op("Less", total, constant(0)), constant(0), total)
    half = op("Div", total, constant(2))
    before, after = (half, op("Sub", total, half))[:: 1 if mode == b"SAME_UPPER" else -1]
    pads = op("Concat", constant([0, 0]), before, constant([0, 0]), after, axis=0)
    attributes.pop("ceil_mode", None)
    if node.op_type == "MaxPool":
        lowest = constant(-np.inf, np.float32)  # Integers have none, so they get their minimum.
        lowest = op("CastLike", lowest, x) if nodes.opset >= 15 else lowest
        least = op("Min", op("ReduceMin", x, keepdims=0), lowest)
        return op("MaxPool", op("Pad", x, pads, least), **attributes)
    pooled = op(node.op_type, op("Pad", x, pads), **attributes)
    if node.op_type == "LpPool" or attributes.get("count_include_pad"):
        return pooled
    ones = op("Expand", op("CastLike", constant(1), x), op("Shape", x))
    return op("Div", pooled, op(node.op_type, op("Pad", ones, pads), **attributes))


_FIXES: dict[str, Fix] = {
    **dict.fromkeys(("DFT", "STFT"), _transform_in_float64),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _padded_pool),
    **dict.fromkeys(COMPARISONS, _rounded_operands),
    "MeanVarianceNormalization": _centred_variance,
    "TopK": _sorted,
}
