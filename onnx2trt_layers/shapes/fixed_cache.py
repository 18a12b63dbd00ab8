"""Fixes the length of a key-value cache, so that it can be updated in place."""

from collections.abc import Iterator
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.graph import Graph
from onnx2trt_layers.runtime.profiles import ShapeRequest

#: By operator, the places of each cache among its inputs and its outputs.
_CACHES = {"com.microsoft.GroupQueryAttention": ((3, 1), (4, 2)), "TensorScatter": ((0, 0),)}
_TOTAL_LENGTH = 6


def caches_of(graph: Graph) -> dict[str, str]:
    """The inputs that one node turns into outputs, and those outputs."""
    inputs, outputs = ({each.name for each in side} for side in (graph.inputs, graph.outputs))
    pairs = (
        (node.inputs[past], node.outputs[present])
        for node in graph.nodes
        for past, present in _CACHES.get(node.operator, ())
        if past < len(node.inputs) and present < len(node.outputs)
    )
    return {past: present for past, present in pairs if past in inputs and present in outputs}


def with_cache_length(request: ShapeRequest, graph: Graph, length: int) -> ShapeRequest:
    """The caches and their mask have `length` positions, whatever else was asked for."""
    if not (caches := caches_of(graph)):
        raise UsageError(
            "--cache-length needs a cache that GroupQueryAttention or TensorScatter updates, from "
            "an input to an output. Export the model so, as onnxruntime-genai's builder does."
        )
    axes = dict.fromkeys(caches, 2) | dict.fromkeys(_masks(graph), 1)
    ends: list[dict[str, Any]] = [dict(end) for end in request]
    for declared in (each for each in graph.inputs if each.name in axes):
        name, axis, own = declared.name, axes[declared.name], declared.shape or (None,) * 4
        for end in ends:
            shape = list(end.get(name, (n if isinstance(n, int) else None for n in own)))
            if len(shape) <= axis or shape[axis] not in (None, length):
                raise UsageError(f"--cache-length is {length}, and '{name}' has another length.")
            end[name] = (*shape[:axis], length, *shape[axis + 1 :])
    return ShapeRequest(*ends)


def _masks(graph: Graph) -> Iterator[str]:
    """The matrices among the inputs whose shapes the total length is read from."""
    needed = {
        node.inputs[_TOTAL_LENGTH]
        for node in graph.nodes
        if node.op == "GroupQueryAttention" and len(node.inputs) > _TOTAL_LENGTH
    }
    measured: set[str] = set()
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            (measured if node.op == "Shape" else needed).update(node.inputs)
    return (
        each.name for each in graph.inputs if each.name in measured and len(each.shape or ()) == 2
    )
