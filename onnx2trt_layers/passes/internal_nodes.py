"""The nodes that only passes make, and what passes must know of the others."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from onnx2trt_layers.frontend.graph import Graph, Node

#: The domain of the nodes that only graph passes make.
INTERNAL = "onnx2trt_layers"


#: Gives the name for a new tensor: one that the model lacks, and always the same for one stem.
Namer: TypeAlias = Callable[[str], str]
#: Their outputs are not a function of their inputs.
RANDOM = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)
#: Their first input is boxes.
SUPPRESSIONS = (
    "NonMaxSuppression",
    "EfficientNMS_TRT",
    "BatchedNMS_TRT",
    "BatchedNMSDynamic_TRT",
    "TRTBatchedNMS",
)
ELEMENTWISE = frozenset(
    """Abs Add And Atan Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish Mean Mish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mod Mul
    Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Sum
    Tan Tanh Where Xor""".split()  # noqa: SIM905
)


def internal_node(
    op: str, label: str, inputs: list[str], output: str, **attributes: object
) -> Node:
    return Node(op, INTERNAL, label, tuple(inputs), (output,), attributes)


def is_measure(node: Node) -> bool:
    return (node.domain, node.op) == (INTERNAL, "Measure")


def data_tensors(graph: Graph, sources: Iterable[str]) -> set[str]:
    """The tensors that are random, or depend on more of `sources` than their shapes."""
    found = set(sources)
    for node in graph.nodes:
        inner = (each for subgraph in node.subgraphs() for each in subgraph.all_nodes())
        reads_elements = node.op not in ("Shape", "Size", "Lengths")
        if (reads_elements and not found.isdisjoint(node.reads)) or any(
            each.op in RANDOM for each in (node, *inner)
        ):
            found.update(filter(None, node.outputs))
    return found
