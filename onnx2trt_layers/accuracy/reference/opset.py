"""Raises the opset of the reference's copy of a model, so that newer operators can stand in it.

ONNX's version converter stops at nodes that it does not know, and these are what we need it for.
"""

from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from onnx2trt_layers.accuracy.reference.rewriting import Rewrite, rewrite_nodes
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import Names, all_graphs, domain_name, opset_versions

#: The first with DeformConv, and with GridSample on volumes.
_OPSET = 20
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")


def raise_opset(proto: ModelProto, names: Names) -> int:
    """Edits a model of opset 7 or later, and gives its opset afterwards."""
    old = opset_versions(proto.opset_import).get("", _OPSET)
    for opset, changes in _CHANGES.items():
        for graph in all_graphs(proto) if old < opset else ():
            rewrite_nodes(graph, names, opset, changes)
    for entry in proto.opset_import:
        if not domain_name(entry.domain):
            entry.version = max(old, _OPSET)
    return max(old, _OPSET)


def _remade(
    nodes: Nodes, node: NodeProto, attributes: dict[str, Any], *more: str, op: str = ""
) -> list[str]:
    return nodes.several(op or node.op_type, len(node.output), *node.input, *more, **attributes)


def _now_inputs(*names: str, dtype: Any = np.int64) -> Rewrite:
    """These attributes became the next inputs."""

    def rewrite(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str] | None:
        if attributes.keys().isdisjoint(names):
            return None
        more = []
        for name in names:
            value = attributes.pop(name, [])
            if value == []:
                more.append("")
            elif isinstance(value, float):
                more.append(nodes.op("CastLike", nodes.number(value), node.input[0]))
            else:
                more.append(nodes.constant(np.ravel(value), dtype))
        return _remade(nodes, node, attributes, *more)

    return rewrite


def _without(name: str) -> Rewrite:
    return lambda nodes, node, given: _remade(
        nodes, node, {key: value for key, value in given.items() if key != name}
    )


def _resize(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    """An empty nearest_mode is onnxruntime's name for the rounding of opset 10."""
    attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": ""}
    return nodes.op("Resize", node.input[0], "", node.input[1], **attributes)


def _over_all_later_axes(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    rows = nodes.op("Flatten", node.input[0], axis=attributes.get("axis", 1))
    shape = nodes.op("Shape", node.input[0])
    return nodes.op("Reshape", nodes.op(node.op_type, rows), shape, allowzero=1)


def _roi_align(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str]:
    return _remade(
        nodes, node, {"coordinate_transformation_mode": "output_half_pixel"} | attributes
    )


def _split(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str] | None:
    attributes["num_outputs"] = len(node.output)
    parts = partial(nodes.several, "Split", len(node.output), node.input[0], **attributes)
    return None if any(node.input[1:]) else parts()


def _grid_sample(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str]:
    attributes["mode"] = attributes.get("mode", b"linear").removeprefix(b"bi")
    return _remade(nodes, node, attributes)


def _transform(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    axis = nodes.constant(attributes.pop("axis", 1))
    return nodes.op("DFT", *[*node.input, ""][:2], axis, **attributes)


#: By opset, the operators whose spelling or meaning it changed.
_CHANGES: dict[int, dict[str, Rewrite]] = {
    9: {
        "BatchNormalization": _without("spatial"),
        "Upsample": _now_inputs("scales", dtype=np.float32),
    },
    10: {
        "Slice": _now_inputs("starts", "ends", "axes"),
        "TopK": _now_inputs("k"),
        "Upsample": partial(_remade, op="Resize"),
    },
    11: {
        "Clip": _now_inputs("min", "max"),
        "Pad": _now_inputs("pads", "value"),
        "Resize": _resize,
        "Scatter": partial(_remade, op="ScatterElements"),
    },
    12: {"Dropout": _without("ratio")},
    13: {
        **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), _now_inputs("axes")),
        **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _over_all_later_axes),
        "Split": _now_inputs("split"),
    },
    16: {"RoiAlign": _roi_align},
    18: {"Split": _split, **{f"Reduce{name}": _now_inputs("axes") for name in _REDUCTIONS}},
    20: {"GridSample": _grid_sample, "DFT": _transform},
}
