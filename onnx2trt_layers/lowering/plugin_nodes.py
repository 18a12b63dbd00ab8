"""Nodes that name a TensorRT plugin. One that has no converter gets that plugin, or a refusal."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.layers import plugin
from onnx2trt_layers.lowering.scope import Item
from onnx2trt_layers.network import Network, Value

#: The attributes that choose among plugins of one name, with their defaults.
_SELECTORS = {"plugin_version": "1", "plugin_namespace": ""}


def plugin_fields(attributes: Mapping[str, Any], versions: Sequence[str]) -> dict[str, Any]:
    """The other attributes of a node that selects one of these versions of a published plugin."""
    version, namespace = _selected(attributes)
    hint = "Write a @converter for that plugin, and pass it with --plugin or converters="
    if version not in versions:
        reason = f"plugin_version '{version}' is not supported, only {' and '.join(versions)}"
        raise Unsupported(reason, hint=hint)
    if namespace:
        reason = f"plugin_namespace '{namespace}' names another plugin than the published one"
        raise Unsupported(reason, hint=f"{hint}, or remove the attribute if they compute the same")
    return _fields(attributes)


def _selected(attributes: Mapping[str, Any]) -> list[str]:
    return [str(attributes.get(name, default)) for name, default in _SELECTORS.items()]


def _fields(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _SELECTORS}


def creator_for(net: Network, node: Node) -> Any:
    return plugin.find_creator(net, node.op, *_selected(node.attributes))


def lower_unknown(
    net: Network, node: Node, opset: int, items: Sequence[Item], attributes: Mapping[str, Any]
) -> Sequence[Item]:
    creator, inputs = creator_for(net, node), [item for item in items if isinstance(item, Value)]
    if creator is None:
        raise no_converter(net, node, opset)
    if len(inputs) != len(items):
        raise Unsupported("a TensorRT plugin takes only tensors, and none may be left out")
    return plugin.plugin(net, creator, inputs, _fields(attributes))


def no_converter(net: Network, node: Node, opset: int) -> Unsupported:
    hint = "Replace the node, or write a @converter and pass it with --plugin or converters="
    if net.target.has(plugin.PLUGIN_LAYERS):
        hint += f", or register a TensorRT plugin named '{node.op}'"
    elif node.domain or node.op.endswith("_TRT"):
        hint += " (this TensorRT has no plugin layers, so a TensorRT plugin cannot serve)"
    return Unsupported(f"there is no converter for {node.operator} in opset {opset}", hint=hint)
