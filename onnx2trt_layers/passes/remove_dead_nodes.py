"""Removes the nodes that no output needs, so that they cannot cause a refusal."""

from dataclasses import replace

from onnx2trt_layers.frontend.graph import Graph, Model


def remove_dead_nodes(model: Model) -> Model:
    return model.with_graphs(without_dead_nodes)


def without_dead_nodes(graph: Graph) -> Graph:
    needed, kept = {declared.name for declared in graph.outputs}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(filter(None, node.outputs)):
            needed.update(node.reads)
            kept.append(node)
    return replace(graph, nodes=tuple(reversed(kept)))
