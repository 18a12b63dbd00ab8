"""Nodes that have no converter: a TensorRT plugin of the same name, or a refusal."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.layers import plugin
from onnx2trt_layers.lowering.scope import Item
from onnx2trt_layers.network import Network, Value

#: The attributes that choose among plugins of one name, with their defaults.
_SELECTORS = {"plugin_version": "1", "plugin_namespace": ""}


def creator_for(net: Network, node: Node) -> Any:
    selectors = (str(node.attributes.get(name, default)) for name, default in _SELECTORS.items())
    return plugin.find_creator(net, node.op, *selectors)


def lower_unknown(
    net: Network, node: Node, opset: int, items: Sequence[Item], attributes: Mapping[str, Any]
) -> Sequence[Item]:
    creator, inputs = creator_for(net, node), [item for item in items if isinstance(item, Value)]
    if creator is None:
        raise no_converter(net, node, opset)
    if len(inputs) != len(items):
        raise Unsupported("a TensorRT plugin takes only tensors, and none may be left out")
    fields = {name: value for name, value in attributes.items() if name not in _SELECTORS}
    return plugin.plugin(net, creator, inputs, fields)


def no_converter(net: Network, node: Node, opset: int) -> Unsupported:
    hint = "Replace the node, or write a @converter and pass it with --plugin or converters="
    if net.target.has(plugin.PLUGIN_LAYERS):
        hint += f", or register a TensorRT plugin named '{node.op}'"
    elif node.domain or node.op.endswith("_TRT"):
        hint += " (this TensorRT has no plugin layers, so a TensorRT plugin cannot serve)"
    return Unsupported(f"there is no converter for {node.operator} in opset {opset}", hint=hint)
