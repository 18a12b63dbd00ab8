"""A pass: convert model.onnx --plugin surgery_plugin.py"""

import onnx_graphsurgeon as gs

from onnx2trt_layers import graph_pass


@graph_pass
def standard_gelu(graph: gs.Graph) -> None:
    """Replaces an exporter's own operator, which nothing can run, by onnxruntime's."""
    for node in graph.nodes:
        if (node.domain, node.op) == ("example", "MyGelu"):
            node.domain, node.op = "com.microsoft", "Gelu"
