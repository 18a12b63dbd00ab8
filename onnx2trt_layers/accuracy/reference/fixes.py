"""Rewrites the nodes for which onnxruntime departs from ONNX, or picks one of several answers."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from onnx2trt_layers.accuracy.reference.rewriting import Rewrite
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.lowering.sensitivity import COMPARISONS

_FIRST_OPSET_WITH_FED_PADS = 11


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


def _centred_instances(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    """onnxruntime scales the mean and the data apart, which cancel where they are alike."""
    x, *others = node.input
    centred = nodes.op("Sub", x, nodes.op("GlobalAveragePool", x))
    return nodes.op(node.op_type, centred, *others, **attributes)


def _sorted(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str]:
    """`sorted=0` allows any order, and ours is the sorted one."""
    return _rounded_operands(nodes, node, {k: v for k, v in attributes.items() if k != "sorted"})


def _rounded_operands(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str]:
    """onnxruntime keeps some float16 tensors in float32, where they differ from their own copies.

    Two nodes in a row that only move data make it round.
    """
    rounded = [nodes.op("Identity", nodes.op("Identity", name)) for name in node.input]
    return nodes.several(node.op_type, len(node.output), *rounded, **attributes)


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


FIXES: dict[str, Rewrite] = {
    **dict.fromkeys(("DFT", "STFT"), _transform_in_float64),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _padded_pool),
    **dict.fromkeys((*COMPARISONS, "ArgMax", "ArgMin", "Hardmax"), _rounded_operands),
    "InstanceNormalization": _centred_instances,
    "MeanVarianceNormalization": _centred_variance,
    "TopK": _sorted,
}
