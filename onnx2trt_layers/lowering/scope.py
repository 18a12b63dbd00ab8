"""Names and what they stand for while a graph is walked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnx2trt_layers.frontend.graph import Declared, Graph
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


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it adds its layers, once for each call."""

    graph: Graph
    _lower: Callable[[Sequence[Item], Mapping[str, Item]], list[Item]]
    _lookup: Callable[[str], Item]

    @property
    def inputs(self) -> tuple[Declared, ...]:
        return self.graph.inputs

    @property
    def outputs(self) -> tuple[Declared, ...]:
        return self.graph.outputs

    def captured(self) -> dict[str, Item]:
        """The outer values that it uses, by name."""
        return {name: self._lookup(name) for name in self.graph.captures}

    def __call__(self, *inputs: Item, captured: Mapping[str, Item] | None = None) -> list[Item]:
        """`captured` replaces outer values, by name."""
        return self._lower(inputs, captured or {})
