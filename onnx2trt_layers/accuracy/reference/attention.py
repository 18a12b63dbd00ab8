"""What onnxruntime's attention operators lack on a CPU, in nodes that it has."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from onnx2trt_layers.accuracy.reference.rewriting import Rewrite
from onnx2trt_layers.frontend.new_nodes import Nodes
from onnx2trt_layers.network import Array

_Q_NORM, _K_NORM = 14, 15
#: onnxruntime's words for a batch of prompts that go on from a cache.
NEEDS_ONE_SAMPLE = "batch_size must be 1 when sequence_length > 1"


def attention_rewrites(*, in_place: bool) -> dict[str, Rewrite]:
    return {
        "com.microsoft.GroupQueryAttention": partial(_attention, in_place=in_place),
        "com.microsoft.MultiHeadAttention": _unpacked,
    }


def _unpacked(nodes: Nodes, node: NodeProto, attributes: dict[str, Any]) -> list[str] | None:
    """The last of query and key that is given holds the others, along its fourth axis."""
    if not (given := list(filter(None, node.input[:3]))) or len(given) == 3:
        return None
    op, constant, packed = nodes.op, nodes.constant, given.pop()
    parts = (op("Gather", packed, constant(index), axis=3) for index in range(3 - len(given)))
    inputs = [*given, *(op("Reshape", x, constant([0, 0, -1])) for x in parts), *node.input[3:]]
    return nodes.several(node.op_type, len(node.output), *inputs, domain=node.domain, **attributes)


def _attention(
    nodes: Nodes, node: NodeProto, attributes: dict[str, Any], *, in_place: bool
) -> list[str] | None:
    inputs = [*node.input, *[""] * (_K_NORM + 1 - len(node.input))]
    if not (inputs[_Q_NORM] or in_place):
        return None
    if inputs[_Q_NORM]:
        inputs[:3] = _normalized(nodes, inputs, attributes)
        inputs[_Q_NORM] = inputs[_K_NORM] = ""
    while not inputs[-1]:
        inputs.pop()
    attributes = {name: value for name, value in attributes.items() if "norm_epsilon" not in name}
    output, *caches = nodes.several(node.op_type, 3, *inputs, domain=node.domain, **attributes)
    if in_place and inputs[3]:
        caches = [
            _keeping_the_rest(nodes, *pair, inputs[5])
            for pair in zip(inputs[3:5], caches, strict=True)
        ]
    return [output, *caches]


def _normalized(nodes: Nodes, inputs: list[str], attributes: dict[str, Any]) -> list[str]:
    """The query and the key, each head by its root mean square, and the value."""
    op, constant = nodes.op, nodes.constant
    heads = [attributes["num_heads"], *[attributes["kv_num_heads"]] * 2]
    if inputs[1]:
        parts = [
            op("Reshape", x, constant([0, 0, n, -1])) for x, n in zip(inputs, heads, strict=False)
        ]
    else:
        packed, ends = op("Reshape", inputs[0], constant([0, 0, sum(heads), -1])), np.cumsum(heads)
        parts = [
            op("Gather", packed, constant(range(end - n, end)), axis=2)
            for n, end in zip(heads, ends, strict=True)
        ]
    for index, (letter, weight) in enumerate(zip("qk", inputs[_Q_NORM:], strict=False)):
        epsilon = attributes.get(f"{letter}_norm_epsilon", attributes.get("qk_norm_epsilon", 1e-6))
        parts[index] = op("SimplifiedLayerNormalization", parts[index], weight, epsilon=epsilon)
    return [op("Reshape", part, constant([0, 0, -1])) for part in parts]


def _keeping_the_rest(nodes: Nodes, past: str, present: str, last: str) -> str:
    """onnxruntime gives zeros after the last token, unless the two share their memory."""
    op, constant = nodes.op, nodes.constant
    room = op("Gather", op("Shape", past), constant(2))
    places = op("Reshape", op("Range", constant(0), room, constant(1)), constant([-1, 1]))
    ends = op("Reshape", op("Cast", last, to=TensorProto.INT64), constant([-1, 1, 1, 1]))
    return op("Where", op("Greater", places, ends), past, present)


def sample_by_sample(
    run: Callable[[dict[str, Array]], list[Any]], feeds: Mapping[str, Array]
) -> list[Array]:
    """For a model whose inputs and outputs, scalars apart, all start with the batch."""
    batch = max(len(array) for array in feeds.values() if array.ndim)
    runs = [
        run({n: x[i : i + 1] if x.shape[:1] == (batch,) else x for n, x in feeds.items()})
        for i in range(batch)
    ]
    return [
        np.concatenate(parts) if parts[0].ndim else parts[0] for parts in zip(*runs, strict=True)
    ]
