"""Replaces nodes of the reference's copy of a model by others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnx2trt_layers.frontend.protos import domain_name


class Nodes:
    """New nodes, whose outputs are named after `stem`."""

    def __init__(self, stem: str, opset: int) -> None:
        self._stem, self.opset = stem, opset
        self.made: list[NodeProto] = []

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{self._stem}/reference/{len(self.made)}.{index}" for index in range(count)]
        self.made.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def number(self, value: Any) -> str:
        return self.constant(value, np.float32)

    def as_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)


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


def rewrite_nodes(graph: GraphProto, opset: int, rewrites: Mapping[str, Rewrite]) -> None:
    """`rewrites` go by operator, as in "Relu", "com.microsoft.Gelu" or "*.Gelu" (any domain)."""
    position = 0
    while position < len(graph.node):
        node, made = graph.node[position], []
        rewrite = rewrite_for(node, rewrites)
        if rewrite is not None and node.input and node.output:
            nodes = Nodes(node.output[0], opset)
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
