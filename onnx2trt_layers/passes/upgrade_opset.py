"""Rewrites a model of opsets 1 to 6 for opset 7, where converters and onnxruntime begin."""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_graphs, copy_of, domain_name, label_of
from onnx2trt_layers.frontend.validation import OLDEST_OPSET

_OBSOLETE = ("consumed_inputs", "output_sequence", "is_test", "broadcast")


def upgrade_opset(model: Model) -> Model:
    opset = model.opsets.get("", OLDEST_OPSET)
    return model if opset >= OLDEST_OPSET else redecoded(model, _upgraded_model(model.proto, opset))


def _upgraded_model(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    model = copy_of(model)
    for graph in all_graphs(model):
        nodes = [new for node in graph.node for new in _upgraded(node, opset)]
        del graph.node[:]
        graph.node.extend(nodes)
    others = [entry for entry in model.opset_import if domain_name(entry.domain)]
    del model.opset_import[:]
    model.opset_import.extend([helper.make_opsetid("", OLDEST_OPSET), *others])
    return model


def _upgraded(node: NodeProto, opset: int) -> list[NodeProto]:
    if domain_name(node.domain) or not node.output:
        return [node]
    try:
        return _rewritten(node, opset)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise _refusal(node, opset, "its inputs or attributes are not the operator's") from None


def _rewritten(node: NodeProto, opset: int) -> list[NodeProto]:
    dropped = {name: _take(node, name) for name in _OBSOLETE}
    if dropped["is_test"] == 0:
        raise _refusal(node, opset, "it is in training mode (is_test is 0)")
    if node.op_type == "PRelu":
        return _aligned_at(1, node)
    if dropped["broadcast"] is not None and (axis := _take(node, "axis")) is not None:
        if not 0 <= axis < 64:
            raise _refusal(node, opset, f"it broadcasts from axis {axis}")
        return _aligned_at(axis, node) if dropped["broadcast"] else [node]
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
            value = numpy_helper.from_array(np.array(_take(node, "shape"), np.int64))
            shape = _step(node, "shape", "Constant", value=value)
            node.input.extend(shape.output)
            return [shape, node]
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
    return [node]


def _aligned_at(axis: int, node: NodeProto) -> list[NodeProto]:
    """Lines the second operand up with the first one's `axis`, without knowing their ranks.

    Broadcasting aligns last axes, so with all axes reversed it aligns first ones.
    """
    steps: list[NodeProto] = []

    def step(op: str, *inputs: str, **attributes: Any) -> str:
        steps.append(_step(node, str(len(steps)), op, *inputs, **attributes))
        return str(steps[-1].output[0])

    first, second = node.input
    if axis:
        second = step("Unsqueeze", second, axes=list(range(axis)))
    result = step(node.op_type, step("Transpose", first), step("Transpose", second))
    steps[-1].attribute.extend(node.attribute)
    inputs = [step("Transpose", result), step("Shape", first)]
    return [*steps, helper.make_node("Reshape", inputs, node.output, node.name)]


def _step(node: NodeProto, suffix: str, op: str, *inputs: str, **attributes: Any) -> NodeProto:
    output = f"{node.output[0]}/opset{OLDEST_OPSET}/{suffix}"
    return helper.make_node(op, inputs, [output], label_of(node), **attributes)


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
