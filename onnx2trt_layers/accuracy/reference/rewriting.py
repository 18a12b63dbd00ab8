"""Replaces nodes of the reference's copy of a model by others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx import FunctionProto, GraphProto, NodeProto, helper

from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.frontend.protos import Names, domain_name
from onnx2trt_layers.passes.internal_nodes import RANDOM

#: Gives the names of the node's results, or None to leave the node, which it may have edited.
Rewrite = Callable[[Nodes, NodeProto, dict[str, Any]], str | Sequence[str] | None]


def in_float32(meaning: Callable[[Nodes, list[str], dict[str, Any]], str | list[str]]) -> Rewrite:
    """`meaning` gets the inputs as float32. Its results take the type of the first input."""

    def rewrite(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str]:
        given = meaning(nodes, [name and nodes.as_float(name) for name in node.input], attributes)
        results = [given] if isinstance(given, str) else given
        return [nodes.op("CastLike", result, node.input[0]) for result in results]

    return rewrite


def rewrite_for(node: NodeProto, rewrites: Mapping[str, Rewrite]) -> Rewrite | None:
    exact = f"{domain_name(node.domain)}.{node.op_type}".lstrip(".")
    return rewrites.get(exact) or rewrites.get(f"*.{node.op_type}")


def _can_rewrite(node: NodeProto) -> bool:
    """An attribute that a function's caller sets has no value yet."""
    is_whole = bool(node.output and (node.input or node.op_type in RANDOM))
    return is_whole and not any(item.ref_attr_name for item in node.attribute)


def rewrite_nodes(
    graph: GraphProto | FunctionProto, names: Names, opset: int, rewrites: Mapping[str, Rewrite]
) -> None:
    """`rewrites` go by operator, as in "Relu", "com.microsoft.Gelu" or "*.Gelu" (any domain)."""
    position = 0
    while position < len(graph.node):
        node, made = graph.node[position], []
        if (rewrite := rewrite_for(node, rewrites)) is not None and _can_rewrite(node):
            nodes = Nodes(names, f"{node.output[0]}/part", opset=opset)
            attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
            if results := rewrite(nodes, node, attributes):
                pairs = zip(
                    [results] if isinstance(results, str) else results, node.output, strict=False
                )
                made = [
                    *nodes.made,
                    *(helper.make_node("Identity", [a], [b]) for a, b in pairs if b),
                ]
                del graph.node[position]
                for each in reversed(made):
                    graph.node.insert(position, each)
        position += len(made) or 1
