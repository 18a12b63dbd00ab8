"""Puts nodes in an order in which each one follows those it reads from."""

import heapq
from collections.abc import Collection, Sequence

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Node


def sort_nodes(nodes: Sequence[Node], early: Collection[Node] = ()) -> tuple[Node, ...]:
    """Keeps the given order where it can, but the nodes in `early` come as soon as they can."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if producers.setdefault(name, index) != index:
                raise ConversionError(
                    f"The nodes '{nodes[producers[name]].label}' and '{node.label}' both write "
                    f"'{name}'. Export the model again."
                )
    needs = [{producers[name] for name in node.reads if name in producers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for index, sources in enumerate(needs):
        for source in sources:
            readers[source].append(index)
    turns = [(node not in early, index) for index, node in enumerate(nodes)]
    ready = sorted(turn for turn, sources in zip(turns, needs, strict=True) if not sources)
    order = []
    while ready:
        _, done = heapq.heappop(ready)
        order.append(nodes[done])
        for reader in readers[done]:
            needs[reader].remove(done)
            if not needs[reader]:
                heapq.heappush(ready, turns[reader])
    if len(order) < len(nodes):
        label = nodes[_on_a_cycle(needs)].label
        raise ConversionError(f"The graph has a cycle through node '{label}'. Export it again.")
    return tuple(order)


def _on_a_cycle(needs: list[set[int]]) -> int:
    index = next(index for index, sources in enumerate(needs) if sources)
    seen = set()
    while index not in seen:
        seen.add(index)
        index = min(needs[index])
    return index
