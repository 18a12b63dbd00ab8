"""Writes each result whose length depends on data as a buffer or steps, and a count to cut at."""

from collections.abc import Sequence
from dataclasses import replace

from onnx2trt_layers.frontend.graph import Declared, Graph, Node
from onnx2trt_layers.network import Shape, Size
from onnx2trt_layers.network.counts import is_counted
from onnx2trt_layers.passes.internal_nodes import INTERNAL, Namer, internal_node

_OPERATORS = ("NonZero", "Compress", "Unique", "NonMaxSuppression")


def selects_by_data(node: Node) -> bool:
    return not node.domain and node.op in _OPERATORS


def trimmed_axes(node: Node) -> list[int | None]:
    """For each output of a selection, the axis whose length is its count."""
    axis = node.attributes.get("axis", 0)
    special: dict[str, list[int | None]] = {"NonZero": [1], "Unique": [axis, 0, None, 0]}
    return special.get(node.op, [axis])


def padded(node: Node, new: Namer) -> list[Node]:
    """The same operator of the internal domain, which gives its count first, and the trims."""
    count, buffers, trims = count_name(node, new), [], []
    for name, trimmed in zip(node.outputs, trimmed_axes(node), strict=False):
        buffers.append(new(f"{name}/padded") if name and trimmed is not None else name)
        if buffers[-1] != name:
            trims.append(
                internal_node("Trim", node.label, [buffers[-1], count], name, axis=trimmed)
            )
    return [replace(node, domain=INTERNAL, outputs=(count, *buffers)), *trims]


def alone(node: Node) -> Graph:
    return Graph((), tuple(map(Declared, filter(None, node.outputs))), (node,))


def padded_inside(node: Node, shapes: Sequence[Shape], new: Namer) -> list[Node]:
    """As `padded`, for a node with selections inside. `shapes` are those of its outputs."""
    body, buffers, trims = alone(node), [], []
    counts: dict[Size, tuple[str, tuple[int, int]]] = {}
    for index, (output, shape) in enumerate(zip(body.outputs, shapes, strict=True)):
        axes = [axis for axis, size in enumerate(shape) if is_counted(size)]
        names = [*(new(f"{output.name}/padded{axis or ''}") for axis in axes), output.name]
        buffers.append(names[0])
        for axis, source, result in zip(axes, names, names[1:], strict=False):
            own = count_name(node, new, len(counts) + 1)
            count, _ = counts.setdefault(shape[axis], (own, (index, axis)))
            trims.append(internal_node("Trim", node.label, [source, count], result, axis=axis))
    outputs = (*(name for name, _ in counts.values()), *buffers)
    attributes = {"body": body, "counts": [place for _, place in counts.values()]}
    return [Node("Padded", INTERNAL, node.label, (), outputs, attributes), *trims]


def count_name(node: Node, new: Namer, number: int = 1) -> str:
    return new(f"{next(filter(None, node.outputs))}/count{number if number > 1 else ''}")


def counted(node: Node, new: Namer) -> list[Node]:
    """A Range of floats as its length, which is an integer, and the steps of that length."""
    (start, _, delta), (result,) = node.inputs, node.outputs
    length = internal_node("RangeLength", node.label, list(node.inputs), new(f"{result}/length"))
    return [length, internal_node("Steps", node.label, [start, delta, *length.outputs], result)]
