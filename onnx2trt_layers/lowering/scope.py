"""Names and what they stand for while a graph is walked."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnx2trt_layers.frontend.graph import Graph
from onnx2trt_layers.network import Value

#: What a name can hold: a tensor, a sequence, or an empty optional.
Item: TypeAlias = Value | list[Any] | None


@dataclass(frozen=True)
class Scope:
    graph: Graph
    opsets: dict[str, int]
    parent: Scope | None = None
    #: In a function body, the attributes of the calling node.
    attributes: dict[str, Any] = field(default_factory=dict)
    #: In the body of a standard operator, the label of the calling node.
    label: str | None = None
    items: dict[str, Item] = field(default_factory=dict)
    #: Whether a tensor whose length depends on data is padded to its largest length.
    pads: bool = False
