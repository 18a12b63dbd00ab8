"""Graph passes, run with onnx-graphsurgeon on the graph's structure alone.

Weights and attributes stay outside it: it would copy the first and drop some of the second.
"""

from dataclasses import replace
from typing import Any

import onnx_graphsurgeon as gs

from onnx2trt_layers.frontend.graph import Graph


def simplify(graph: Graph) -> Graph:
    """Removes the nodes that no output needs, so that they cannot cause a refusal."""
    structure = _structure(graph)
    structure.cleanup(recurse_subgraphs=False, recurse_functions=False)
    return replace(graph, nodes=tuple(node.attrs["node"] for node in structure.nodes))


def _structure(graph: Graph) -> Any:
    variables: dict[str, Any] = {}

    def variable(name: str) -> Any:
        if name not in variables:
            variables[name] = gs.Variable(name)
        return variables[name]

    nodes = [
        gs.Node(
            node.op,
            attrs={"node": node},
            inputs=[variable(name) for name in node.reads],
            outputs=[variable(name) for name in node.outputs if name],
        )
        for node in graph.nodes
    ]
    inputs, outputs = (
        [variable(declared.name) for declared in side] for side in (graph.inputs, graph.outputs)
    )
    return gs.Graph(nodes, inputs, outputs)
