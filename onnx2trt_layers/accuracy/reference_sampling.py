"""The TensorRT plugins that sample images, in standard operators."""

from typing import Any

from onnx import NodeProto

from onnx2trt_layers.accuracy.reference_nodes import Nodes, Rewrite


def _grid_sampler(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> str:
    y = nodes.op(
        "GridSample",
        *map(nodes.as_float, node.input),
        mode=("linear", "nearest", "cubic")[attributes.get("interpolation_mode", 0)],
        padding_mode=("zeros", "border", "reflection")[attributes.get("padding_mode", 0)],
        align_corners=attributes.get("align_corners", 0),
    )
    return nodes.op("CastLike", y, node.input[0])


SAMPLING_PLUGINS: dict[str, Rewrite] = {"*.grid_sampler": _grid_sampler}
