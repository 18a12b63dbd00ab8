"""Writes each result whose length depends on data as a buffer or steps, and a count to cut at."""

from dataclasses import replace

from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.passes.internal_nodes import INTERNAL, internal_node

_OPERATORS = ("NonZero", "Compress", "Unique", "NonMaxSuppression")


def selects_by_data(node: Node) -> bool:
    return not node.domain and node.op in _OPERATORS


def padded(node: Node) -> list[Node]:
    """The same operator of the internal domain, which gives its count first, and the trims."""
    axis = node.attributes.get("axis", 0)
    special: dict[str, list[int | None]] = {"NonZero": [1], "Unique": [axis, 0, None, 0]}
    axes = special.get(node.op, [axis])
    count, buffers, trims = f"{next(filter(None, node.outputs))}/count", [], []
    for name, trimmed in zip(node.outputs, axes, strict=False):
        buffers.append(f"{name}/padded" if name and trimmed is not None else name)
        if buffers[-1] != name:
            trims.append(
                internal_node("Trim", node.label, [buffers[-1], count], name, axis=trimmed)
            )
    return [replace(node, domain=INTERNAL, outputs=(count, *buffers)), *trims]


def counted(node: Node) -> list[Node]:
    """A Range of floats as its length, which is an integer, and the steps of that length."""
    (start, _, delta), (result,) = node.inputs, node.outputs
    length = internal_node("RangeLength", node.label, list(node.inputs), f"{result}/length")
    return [length, internal_node("Steps", node.label, [start, delta, *length.outputs], result)]
