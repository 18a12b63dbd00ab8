"""Puts residual shortcuts as early as they can be: TensorRT then runs them beside the branch."""

from collections import defaultdict
from dataclasses import replace

from onnx2trt_layers.frontend.graph import Graph, Model, Node
from onnx2trt_layers.frontend.sorting import sort_nodes


def shortcuts_first(model: Model) -> Model:
    return model.with_graphs(_reordered)


def _reordered(graph: Graph) -> Graph:
    readers: defaultdict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for name in node.reads:
            readers[name].append(node)

    def only_reader(node: Node, op: str) -> Node | None:
        found = [reader for name in node.outputs for reader in readers[name]]
        return found[0] if [reader.op for reader in found] == [op] else None

    summed = {
        node
        for node in graph.nodes
        if node.op == "Conv" and only_reader(only_reader(node, "BatchNormalization") or node, "Add")
    }
    return replace(graph, nodes=sort_nodes(graph.nodes, summed)) if summed else graph
