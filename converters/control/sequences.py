"""Sequences whose length is known at build time. They are Python lists, and cost no layers."""

from typing import Any

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, NeedsConstant, OverLimit
from onnx2trt_layers.layers.control.conditional import enforce
from onnx2trt_layers.layers.movement.slice import item_at, stack
from onnx2trt_layers.limits import MAX_SEQUENCE_LENGTH
from onnx2trt_layers.lowering import Item, Subgraph, converter
from onnx2trt_layers.network import Dim, Network, Size, Value, dims, dtypes


def _items(sequence: Item) -> list[Value]:
    if not isinstance(sequence, list):
        raise Invalid(f"it needs a sequence, not {sequence}")
    return sequence


def _index(position: Value, length: int, *, spare: int = 0) -> int:
    """A position counted from the start; it may lie `spare` places past the last item."""
    index = int(layers.reshape(position, ()).constant("the position"))
    if not -length <= index < length + spare:
        raise Invalid(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


@converter("SequenceEmpty")
def sequence_empty(net: Network, *, dtype: int | None = None) -> Item:
    return []


@converter("SequenceConstruct")
def sequence_construct(net: Network, *items: Value) -> Item:
    return list(items)


@converter("SequenceLength")
def sequence_length(net: Network, sequence: Item) -> Value:
    return net.constant(len(_items(sequence)), dtypes.INT64)


@converter("SequenceInsert")
def sequence_insert(
    net: Network, sequence: Item, item: Value, position: Value | None = None
) -> Item:
    items = _items(sequence)
    index = len(items) if position is None else _index(position, len(items), spare=1)
    return [*items[:index], item, *items[index:]]


@converter("SequenceErase")
def sequence_erase(net: Network, sequence: Item, position: Value | None = None) -> Item:
    items = _items(sequence)
    index = _index(net.constant(-1) if position is None else position, len(items))
    return items[:index] + items[index + 1 :]


@converter("SequenceAt")
def sequence_at(net: Network, sequence: Item, position: Value) -> Value:
    items = _items(sequence)
    if position.array is None and len({item.shape for item in items}) == 1:
        return layers.gather(stack(items, 0), layers.reshape(position, ()), 0)
    return items[_index(position, len(items))]


@converter("ConcatFromSequence")
def concat_from_sequence(net: Network, sequence: Item, *, axis: int, new_axis: int) -> Value:
    if not (items := _items(sequence)):
        raise Invalid("the sequence is empty")
    return stack(items, axis) if new_axis else layers.concat(items, axis)


@converter("SplitToSequence")
def split_to_sequence(
    net: Network, data: Value, split: Value | None = None, *, axis: int, keepdims: int
) -> Item:
    length = data.shape[data.axis(axis)]
    if split is None and not keepdims:
        return [item_at(data, axis, i) for i in _parts(data.static(axis, "the number of parts"))]
    sizes: list[Size] = [1] if split is None else split.sizes("split")
    if split is None or split.rank == 0:
        sizes = _chunks(net, length, sizes[0])
    enforce(net, dims.equal(sum(sizes), length), f"the parts {sizes} do not add up to {length}")
    return layers.split(data, axis, sizes)


def _chunks(net: Network, length: Size, chunk: Size) -> list[Size]:
    net.require_at_least(chunk, 1, "split must be positive")
    count = length // chunk if length % chunk == 0 else dims.ceil_divide(length, chunk)
    if isinstance(count, Dim):
        reason = f"the number of parts must be known at build time, but is {count}"
        raise NeedsConstant(reason, net.sizes.sources(count))
    return [dims.minimum(chunk, length - chunk * index) for index in _parts(count)]


def _parts(count: int) -> range:
    if count > MAX_SEQUENCE_LENGTH:
        reason = f"it makes {count} parts, and the limit is {MAX_SEQUENCE_LENGTH}"
        raise OverLimit(reason, hint="Work on the whole tensor, or use a Scan")
    return range(count)


@converter("SequenceMap")
def sequence_map(net: Network, first: Item, *others: Item, body: Subgraph) -> tuple[Item, ...]:
    length = len(_items(first))
    columns: list[list[Any]] = [
        item if isinstance(item, list) else [item] * length for item in (first, *others)
    ]
    if any(len(column) != length for column in columns):
        raise Invalid(f"its sequences differ in length: {[len(column) for column in columns]}")
    rows = [body(*inputs) for inputs in zip(*columns, strict=True)]
    return tuple([row[index] for row in rows] for index in range(len(body.outputs)))
