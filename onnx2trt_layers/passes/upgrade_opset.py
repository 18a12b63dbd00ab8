"""Rewrites a model of opsets 1 to 6 for opset 7, where converters and onnxruntime begin."""

from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import (
    Names,
    all_graphs,
    copy_of,
    domain_name,
    label_of,
    replace_all,
)
from onnx2trt_layers.frontend.validation import OLDEST_OPSET

_OBSOLETE = ("consumed_inputs", "output_sequence", "is_test", "broadcast")


def upgrade_opset(model: Model) -> Model:
    opset = model.opsets.get("", OLDEST_OPSET)
    return model if opset >= OLDEST_OPSET else redecoded(model, _upgraded_model(model.proto, opset))


def _upgraded_model(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    model, names = copy_of(model), Names(model)
    for graph in all_graphs(model):
        replace_all(graph.node, [new for old in graph.node for new in _upgraded(old, opset, names)])
    others = [entry for entry in model.opset_import if domain_name(entry.domain)]
    replace_all(model.opset_import, [helper.make_opsetid("", OLDEST_OPSET), *others])
    return model


def _upgraded(node: NodeProto, opset: int, names: Names) -> list[NodeProto]:
    if domain_name(node.domain) or not node.output:
        return [node]
    nodes = Nodes(names, f"{node.output[0]}/opset{OLDEST_OPSET}", label_of(node))
    try:
        return _rewritten(node, opset, nodes)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise _refusal(node, opset, "its inputs or attributes are not the operator's") from None


def _rewritten(node: NodeProto, opset: int, nodes: Nodes) -> list[NodeProto]:
    dropped = {name: _take(node, name) for name in _OBSOLETE}
    if dropped["is_test"] == 0:
        raise _refusal(node, opset, "it is in training mode (is_test is 0)")
    if node.op_type == "PRelu":
        return _aligned_at(1, node, nodes)
    if dropped["broadcast"] is not None and (axis := _take(node, "axis")) is not None:
        if not 0 <= axis < 64:
            raise _refusal(node, opset, f"it broadcasts from axis {axis}")
        return _aligned_at(axis, node, nodes) if dropped["broadcast"] else [node]
    match node.op_type:
        case "Cast" if opset < 6:
            to = _take(node, "to")
            _set(node, to=to if isinstance(to, int) else TensorProto.DataType.Value(to.decode()))
        case "Concat" if opset < 4:
            _set(node, axis=_take(node, "axis", 1))
        case "LpPool" | "GlobalLpPool" if opset < 2:
            if (p := _take(node, "p", 2)) % 1:
                raise _refusal(node, opset, f"p is {p}, not a whole number")
            _set(node, p=int(p))
        case "Reshape" if opset < 5 and len(node.input) == 1:
            node.input.append(nodes.constant(_take(node, "shape")))
        case "Selu" if opset < 6:
            _set(node, alpha=_take(node, "alpha", 1.6732), gamma=_take(node, "gamma", 1.0507))
        case "Upsample":
            scales = [1.0, 1.0, *(float(_take(node, f"{s}_scale")) for s in ("height", "width"))]
            mode = _take(node, "mode", b"nearest").replace(b"bilinear", b"linear")
            _set(node, scales=scales, mode=mode)
        case "Pad" if opset < 2:
            raise _refusal(node, opset, "that opset leaves the order of its paddings unclear")
        case "Tile" if opset < 6 and len(node.input) > 2:
            raise _refusal(node, opset, "its form with an axis has no successor")
    return [*nodes.made, node]


def _aligned_at(axis: int, node: NodeProto, nodes: Nodes) -> list[NodeProto]:
    """Lines the second operand up with the first one's `axis`, without knowing their ranks.

    Broadcasting aligns last axes, so with all axes reversed it aligns first ones.
    """
    op, (first, second) = nodes.op, node.input
    if axis:
        second = op("Unsqueeze", second, axes=list(range(axis)))
    result = op(node.op_type, op("Transpose", first), op("Transpose", second))
    nodes.made[-1].attribute.extend(node.attribute)
    inputs = [op("Transpose", result), op("Shape", first)]
    return [*nodes.made, helper.make_node("Reshape", inputs, node.output, node.name)]


def _take(node: NodeProto, name: str, default: Any = None) -> Any:
    """Removes an attribute, and gives its value."""
    for index, attribute in enumerate(node.attribute):
        if attribute.name == name:
            return helper.get_attribute_value(node.attribute.pop(index))
    return default


def _set(node: NodeProto, **attributes: Any) -> None:
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())


def _refusal(node: NodeProto, opset: int, reason: str) -> ConversionError:
    return ConversionError(
        f"Cannot upgrade node '{label_of(node)}' ({node.op_type}) from opset {opset}: {reason}. "
        f"Export the model for inference, with opset {OLDEST_OPSET} or later."
    )
