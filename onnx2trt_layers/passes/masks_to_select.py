"""Removes NonZero where it only serves `y[mask] = f(x[mask])`.

If `f` treats each selected row alone, it may as well be given a row for every place of the mask,
and the mask then chooses among its results. This pass proves that from the symbolic shapes of a
dry run, in which the number of selected rows is a symbol of its own.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto

from onnx2trt_layers.frontend.graph import Graph, Node
from onnx2trt_layers.network import Size, Value, dims, dtypes
from onnx2trt_layers.passes.internal_nodes import ELEMENTWISE, INTERNAL, internal_node
from onnx2trt_layers.passes.remove_dead_nodes import without_dead_nodes

Lookup = Callable[[str], Value | None]

#: These keep rows apart whenever their result still has the rows on its first axis.
_RESHAPES = frozenset(["Flatten", "Reshape", "Squeeze", "Unsqueeze"])
_REGROUPING = _RESHAPES | {"ArgMax", "ArgMin", "Gather", "Split", "Transpose"}


class _Kind(Enum):
    POSITIONS = auto()  # NonZero's own output.
    TUPLES = auto()  # Its transpose.
    ROWS = auto()  # Row i follows from the i-th selected place alone.
    SIZES = auto()  # Numbers that follow from the count.
    COUNTER = auto()  # Row i holds i.
    OWN_ROW = auto()  # Row i holds index tuples that start with i.
    MIXED = auto()  # Anything else that depends on the selection.


def masks_to_select(graph: Graph, value: Lookup) -> Graph | None:
    """The graph with such selections made dense; None if it has none."""
    selections: dict[Value, Node] = {}
    for node in graph.nodes:
        found = value(node.outputs[0]) if (node.domain, node.op) == ("", "NonZero") else None
        if found is not None and not isinstance(found.shape[1], int):
            selections.setdefault(found, node)
    changes: dict[Node, Node] = {}
    for positions, node in selections.items():
        changes |= _Selection(graph, value, positions, node.inputs[0]).changes()
    if not changes:
        return None
    return without_dead_nodes(
        replace(graph, nodes=tuple(changes.get(node, node) for node in graph.nodes))
    )


def selected_rows(graph: Graph) -> set[str]:
    """The tensors to which `masks_to_select` gave more rows than the model has."""
    found: set[str] = set()
    for node in graph.nodes:
        if node.op == "EveryPosition" or (
            node.op != "MaskedPut" and found.intersection(node.reads)
        ):
            found.update(node.outputs)
    return found


class _Selection:
    def __init__(self, graph: Graph, value: Lookup, positions: Value, mask: str) -> None:
        self._graph, self._value, self._positions, self._mask = graph, value, positions, mask
        self._count = positions.shape[1]
        self._counted = dims.symbols_of(self._count)
        self._kinds: dict[str, _Kind] = {}
        outside = [mask, *(declared.name for declared in graph.inputs)]
        self._outer = _symbols(size for name in outside for size in self._shape(name))

    def changes(self) -> dict[Node, Node]:
        """What replaces which node; nothing if the selection shows in an output."""
        changes: dict[Node, Node] = {}
        first = ""
        for node in self._graph.nodes:
            if node.op == "NonZero" and self._value(node.outputs[0]) is self._positions:
                first = first or node.outputs[0]
                every = replace(node, op="EveryPosition", domain=INTERNAL)
                again = replace(node, op="Identity", inputs=(first,))
                changes[node] = every if first == node.outputs[0] else again
                self._kinds[node.outputs[0]] = _Kind.POSITIONS
            elif self._puts_back(node):
                operands = [node.inputs[0], self._mask, node.inputs[2]]
                changes[node] = internal_node("MaskedPut", node.label, operands, node.outputs[0])
            elif any(name in self._kinds for name in node.reads) and (kind := self._kind(node)):
                self._kinds.update(dict.fromkeys(filter(None, node.outputs), kind))
        return {} if any(out.name in self._kinds for out in self._graph.outputs) else changes

    def _shape(self, name: str) -> tuple[Size, ...]:
        return () if (value := self._value(name)) is None else value.shape

    def _ints(self, node: Node, index: int) -> list[int] | None:
        value = self._value(node.inputs[index]) if index < len(node.inputs) else None
        return None if value is None or value.array is None else value.array.ravel().tolist()

    def _puts_back(self, node: Node) -> bool:
        mask = self._shape(self._mask)
        return (
            (node.domain, node.op) == ("", "ScatterND")
            and node.attributes.get("reduction", "none") == "none"
            and list(map(self._kinds.get, node.inputs)) == [None, _Kind.TUPLES, _Kind.ROWS]
            and self._shape(node.inputs[0])[: len(mask)] == mask
        )

    def _kind(self, node: Node) -> _Kind | None:
        result = self._value(node.outputs[0])
        if result is None or node.domain or any(node.subgraphs()):
            return _Kind.MIXED
        kinds = [self._kinds.get(name) for name in node.inputs]
        if result.known is not None and len(node.outputs) == 1:
            symbols = _symbols(result.sizes()) if result.array is None else set()
            if not symbols <= self._outer | self._counted:
                return _Kind.MIXED
            return _Kind.SIZES if symbols & self._counted else None
        if result is self._value(node.inputs[0]) and len(node.outputs) == 1 and kinds[0]:
            return kinds[0]
        if not all(self._has_rows(name) for name in node.outputs if name):
            return _Kind.MIXED
        return self._kind_of_rows(node, result, kinds)

    def _has_rows(self, name: str) -> bool:
        shape = self._shape(name)
        return shape[:1] == (self._count,) and _symbols(shape[1:]) <= self._outer

    def _kind_of_rows(self, node: Node, result: Value, kinds: list[_Kind | None]) -> _Kind:
        op, (first, *rest) = node.op, kinds
        keeps_rank = len(self._shape(node.inputs[0])) == result.rank
        moves = op in _RESHAPES or (op == "Expand" and keeps_rank)
        if moves and first in (_Kind.ROWS, _Kind.COUNTER) and set(rest) <= {None, _Kind.SIZES}:
            return first
        if op == "Transpose" and first is _Kind.POSITIONS:
            return _Kind.TUPLES
        if op == "Range" and kinds == [None, _Kind.SIZES, None]:
            counts = self._ints(node, 0) == [0] and self._ints(node, 2) == [1]
            return _Kind.COUNTER if counts and dtypes.is_integer(result.dtype) else _Kind.MIXED
        if op == "Concat" and first is _Kind.COUNTER and set(rest) == {_Kind.ROWS}:
            is_last = node.attributes.get("axis", 1) % result.rank == result.rank - 1
            return _Kind.OWN_ROW if is_last and self._shape(node.inputs[0])[-1] else _Kind.MIXED
        return _Kind.ROWS if self._keeps_rows_apart(node, result.rank, kinds) else _Kind.MIXED

    def _keeps_rows_apart(self, node: Node, rank: int, kinds: list[_Kind | None]) -> bool:
        op, rows, shapes = node.op, _Kind.ROWS, list(map(self._shape, node.inputs))
        if op in ELEMENTWISE:
            return all(
                len(shape) == rank if kind is rows else not kind and _is_shared(shape, rank)
                for kind, shape in zip(kinds, shapes, strict=True)
            )
        match op, kinds:
            case ("GatherND", [None, _Kind.TUPLES]) | ("Gather", [None, _Kind.ROWS]):
                return not node.attributes.get("batch_dims")
            case ("ConstantOfShape", [_Kind.SIZES]) | ("Expand", [None, _Kind.SIZES]):
                return op != "Expand" or _is_shared(shapes[0], rank)
            case "ScatterND", [_Kind.ROWS, _Kind.OWN_ROW, _Kind.ROWS]:
                return True
            case "Concat" | "GatherElements", _ if set(kinds) == {rows}:
                return bool(node.attributes.get("axis", 0) % rank)
            case _, [_Kind.ROWS, *others] if not any(others):
                return op in _REGROUPING or op.startswith("Reduce") or self._spares_rows(node, rank)
        return False

    def _spares_rows(self, node: Node, rank: int) -> bool:
        """For nodes whose first input alone has rows: whether they work along other axes only."""
        axes: list[int] | None = None
        match node.op:
            case "Softmax" | "LogSoftmax" | "LayerNormalization":
                axes = [node.attributes.get("axis", -1)]
            case "CumSum":
                axes = self._ints(node, 1)
            case "Slice":
                axes = self._ints(node, 3)
            case "Pad":
                pads = self._ints(node, 1)
                return pads is not None and not any(node.inputs[3:]) and pads[0] == 0
            case "MatMul" | "Gemm":
                return rank > 1 and len(self._shape(node.inputs[1])) == 2
        return axes is not None and all(axis % rank for axis in axes)


def _is_shared(shape: tuple[Size, ...], rank: int) -> bool:
    """Whether an operand broadcasts along the rows."""
    return len(shape) < rank or shape[0] == 1


def _symbols(sizes: Iterable[Size]) -> set[dims.Symbol]:
    return {symbol for size in sizes for symbol in dims.symbols_of(size)}
