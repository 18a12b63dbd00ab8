"""What cutting a graph must know of operators, and the padded form of those that select by data."""

from collections.abc import Iterable
from dataclasses import replace

from onnx2trt_layers.frontend.graph import Graph, Node

#: The domain of the nodes that only graph passes make.
INTERNAL = "onnx2trt_layers"

_OPERATORS = ("NonZero", "Compress", "Unique", "NonMaxSuppression")
_SIZE_ARITHMETIC = (
    "Add",
    "Cast",
    "Concat",
    "Div",
    "Mul",
    "Neg",
    "Reshape",
    "Squeeze",
    "Sub",
    "Unsqueeze",
)
#: Their outputs are not a function of their inputs.
RANDOM = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)


def internal_node(
    op: str, label: str, inputs: list[str], output: str, **attributes: object
) -> Node:
    return Node(op, INTERNAL, label, tuple(inputs), (output,), attributes)


def selects_by_data(node: Node) -> bool:
    return not node.domain and node.op in _OPERATORS


def is_measure(node: Node) -> bool:
    return (node.domain, node.op) == (INTERNAL, "Measure")


def computes_sizes(node: Node) -> bool:
    return not node.domain and node.op in _SIZE_ARITHMETIC


def data_tensors(graph: Graph, sources: Iterable[str]) -> set[str]:
    """The tensors that depend on chance, or on more of `sources` than their shapes."""
    found = set(sources)
    for node in graph.nodes:
        inner = (each for subgraph in node.subgraphs() for each in subgraph.all_nodes())
        reads_elements = node.op not in ("Shape", "Size", "Lengths")
        if (reads_elements and not found.isdisjoint(node.reads)) or any(
            each.op in RANDOM for each in (node, *inner)
        ):
            found.update(filter(None, node.outputs))
    return found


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
