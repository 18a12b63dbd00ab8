"""The operators for diffusion models that onnxruntime runs only on a GPU, in standard ones."""

from typing import Any

from onnx2trt_layers.accuracy.reference.rewriting import Rewrite, in_float32
from onnx2trt_layers.frontend.new_nodes import Nodes


def _group_norm(nodes: Nodes, inputs: list[str], attributes: dict[str, Any]) -> list[str]:
    """It works on [batch, channels, pixels]. With a skip, the sum is the second result."""
    op, constant, (x, gamma, beta, skip, bias) = nodes.op, nodes.constant, [*inputs, "", ""][:5]
    is_last, groups = attributes.get("channels_last", 1), attributes["groups"]

    def swapped(lines: str) -> str:
        return op("Transpose", lines, perm=[0, 2, 1]) if is_last else lines

    def as_lines(image: str) -> str:
        by_pixel = op("Concat", constant([0, -1]), op("Shape", gamma), axis=0)
        return swapped(op("Reshape", image, by_pixel if is_last else constant([0, 0, -1])))

    def column(vector: str) -> str:
        return op("Unsqueeze", vector, constant([1]))

    total = op("Add", as_lines(x), as_lines(skip)) if skip else as_lines(x)
    total = op("Add", total, column(bias)) if bias else total
    y = op(
        "InstanceNormalization",
        op("Reshape", total, constant([0, groups, -1])),
        *(nodes.number([n] * groups) for n in (1, 0)),
        epsilon=attributes.get("epsilon", 1e-5),
    )
    y = op("Add", op("Mul", op("Reshape", y, op("Shape", total)), column(gamma)), column(beta))
    y = op("Mul", y, op("Sigmoid", y)) if attributes["activation"] else y
    return [op("Reshape", swapped(lines), op("Shape", x)) for lines in (y, total)]


def _bias_split_gelu(nodes: Nodes, inputs: list[str], attributes: dict[str, Any]) -> str:
    left, right = nodes.several("Split", 2, nodes.op("Add", *inputs), axis=-1, num_outputs=2)
    return nodes.op("Mul", left, nodes.op("Gelu", right))


def _bias_add(nodes: Nodes, inputs: list[str], attributes: dict[str, Any]) -> str:
    return nodes.op("Sum", *inputs)


def _nhwc_conv(nodes: Nodes, inputs: list[str], attributes: dict[str, Any]) -> str:
    """It has two spatial axes, unless an attribute tells otherwise."""
    counts = [len(attributes.get(name, ())) for name in ("kernel_shape", "strides", "dilations")]
    axes = range(1, (max(*counts, len(attributes.get("pads", ())) // 2) or 2) + 1)
    x, weights = (nodes.op("Transpose", v, perm=[0, len(axes) + 1, *axes]) for v in inputs[:2])
    y = nodes.op("Conv", x, weights, *inputs[2:], **attributes)
    return nodes.op("Transpose", y, perm=[0, *(axis + 1 for axis in axes), 1])


DIFFUSION_OPERATORS: dict[str, Rewrite] = {
    "com.microsoft.GroupNorm": in_float32(_group_norm),
    "com.microsoft.SkipGroupNorm": in_float32(_group_norm),
    "com.microsoft.BiasSplitGelu": in_float32(_bias_split_gelu),
    "com.microsoft.BiasAdd": in_float32(_bias_add),
    "com.microsoft.NhwcConv": in_float32(_nhwc_conv),
}
