"""Names and what they stand for while a graph is walked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.graph import Declared, Graph
from onnx2trt_layers.network import Dim, Value

if TYPE_CHECKING:
    from onnx2trt_layers.lowering.rehearsal import Rehearsal
    from onnx2trt_layers.lowering.walk import Walk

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
    outer: Scope
    walk: Walk

    @property
    def inputs(self) -> tuple[Declared, ...]:
        return self.graph.inputs

    @property
    def outputs(self) -> tuple[Declared, ...]:
        return self.graph.outputs

    def captured(self) -> dict[str, Item]:
        """The outer values that it uses, by name."""
        return {name: self.walk.lookup(self.outer, name) for name in self.graph.captures}

    def __call__(self, *inputs: Item, captured: Mapping[str, Item] | None = None) -> list[Item]:
        """`captured` replaces outer values, by name."""
        return self.walk.lower_nested(self._scope(inputs, captured or {}))

    def rehearse(self, *inputs: Item) -> Rehearsal:
        """Lowers it aside, to learn what it gives without adding layers. May raise `Refused`."""
        return self.walk.rehearse(self._scope(inputs, self.captured()))

    def guess(self, condition: Dim, *, likely: bool) -> bool:
        """A truth for `condition`: `likely`, unless the rest of the model fails with that."""
        return self.walk.guesses.answer(condition, likely)

    def _scope(self, inputs: Sequence[Item], captured: Mapping[str, Item]) -> Scope:
        if len(inputs) != len(self.inputs):
            raise Invalid(f"its subgraph takes {len(self.inputs)} inputs, not {len(inputs)}")
        names = (declared.name for declared in self.inputs)
        items = {**captured, **dict(zip(names, inputs, strict=True))}
        return replace(self.outer, graph=self.graph, parent=self.outer, items=items)
