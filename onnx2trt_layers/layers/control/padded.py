"""Tensors whose shapes hold counts. Each is the leading corner of a buffer of its largest shape.

The rest of the buffer is padding, and may hold anything.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.operations import maximum, minimum
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.indexing.fill import arange, full
from onnx2trt_layers.layers.indexing.gather import gather
from onnx2trt_layers.layers.math.nonzero import true_positions
from onnx2trt_layers.layers.movement.padding import pad
from onnx2trt_layers.layers.movement.shuffle import along, reshape, transpose, unsqueeze
from onnx2trt_layers.layers.movement.slice import concat, strided_slice
from onnx2trt_layers.network import Network, Size, Value, dims
from onnx2trt_layers.network.counts import Count, capacities, capacity, is_counted
from onnx2trt_layers.network.dtypes import INT32
from onnx2trt_layers.network.network import Operand


@dataclass(frozen=True)
class _Padded:
    buffer: Value


def cannot_pad(
    reason: str = "it cannot work on a tensor whose length depends on data",
) -> Unsupported:
    return Unsupported(
        f"{reason}, inside one engine",
        hint="Convert without --pad-outputs, and keep the node out of branches and loops",
    )


def new_count(number: Value, most: Size) -> Size:
    """An integer from the data, as a size that is at most `most`."""
    if most == 0:
        return 0
    if number.array is not None:
        return int(number.array.item())
    count = Count(f"count({number.net.label[-40:]})", most)
    number.net.sizes.define([count], number.tensor)
    return count.dim


def padded(buffer: Value, shape: Sequence[Size]) -> Value:
    """The leading corner of `buffer`, which is an ordinary value if `shape` has no count."""

    def no_tensor() -> None:
        raise cannot_pad()

    buffer = fitted(buffer, capacities(shape))
    if not is_counted(*shape):
        return buffer
    return Value(buffer.net, buffer.dtype, tuple(shape), no_tensor, origin=_Padded(buffer))


def is_padded(x: object) -> bool:
    return isinstance(x, Value) and is_counted(*x.shape)


def holds_counts(x: object) -> bool:
    """Whether its shape or its elements do."""
    if not isinstance(x, Value) or x.array is not None:
        return False
    return is_counted(*x.shape, *(() if x.known is None else x.known.flat))


def buffer_of(x: Value) -> Value:
    """An ordinary value. Counts among the elements become data, which no shape can use."""
    if isinstance(x.origin, _Padded):
        return x.origin.buffer
    return x.retyped(x.dtype) if holds_counts(x) else x


def number(net: Network, size: Size) -> Value:
    return buffer_of(net.constant(size, INT32))


def fitted(x: Value, shape: Sequence[Size]) -> Value:
    """Cut or padded at the end of each axis."""
    more = [dims.maximum(new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    x = pad(x, [0] * x.rank, more)
    return x if x.shape == tuple(shape) else strided_slice(x, [0] * x.rank, shape)


def places(net: Network, size: Size) -> Value:
    return arange(net, capacity(size), INT32)


def masked(x: Value, fill: Operand) -> Value:
    """Its buffer, with `fill` as the padding."""
    inside = [
        along(places(x.net, size) < number(x.net, size), axis, x.rank)
        for axis, size in enumerate(x.shape)
        if is_counted(size)
    ]
    return select(reduce(operator.and_, inside), buffer_of(x), fill) if inside else buffer_of(x)


def taken(buffer: Value, positions: Value, axis: int) -> Value:
    """A gather for which positions outside the axis give anything."""
    shape = list(buffer.shape)
    shape[axis] = dims.maximum(shape[axis], 1)
    positions = minimum(maximum(positions, 0), shape[axis] - 1)
    return gather(fitted(buffer, shape), positions, axis, in_range=True)


def aligned(x: Value, shape: Sequence[Size]) -> Value:
    """A buffer that broadcasts to that of `shape`. A count may turn out to be 1."""
    buffer = buffer_of(x)
    for axis, (own, size) in enumerate(zip(x.shape, shape[len(shape) - x.rank :], strict=True)):
        if own not in (1, size) and is_counted(own, size):
            buffer = taken(buffer, minimum(places(x.net, size), number(x.net, own - 1)), axis)
    return buffer


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    net, buffer = x.net, buffer_of(x)
    if _layout(x.shape) == _layout(shape) and buffer.size == dims.product(capacities(shape)):
        return padded(reshape(buffer, capacities(shape)), shape)
    rest, source = places(net, 1), net.constant(0, INT32)
    for size in shape:  # Each element's number in the true row-major order.
        rest = unsqueeze(rest, [-1]) * number(net, size) + places(net, size)
        rest = reshape(rest, [rest.size])
    for axis in reversed(range(x.rank)):
        length = number(net, dims.maximum(x.shape[axis], 1))
        outer = rest // length
        source, rest = (
            source + (rest - outer * length) * dims.product(buffer.shape[axis + 1 :]),
            outer,
        )
    elements = taken(reshape(buffer, [buffer.size]), source + rest * 0, 0)
    return padded(reshape(elements, capacities(shape)), shape)


def _layout(shape: Sequence[Size]) -> list[tuple[Size, Size]]:
    """For each axis with a count, how often its padding recurs, and the room from there on."""
    return [
        (dims.product(shape[:axis]), dims.product(capacities(shape[axis:])))
        for axis, size in enumerate(shape)
        if is_counted(size)
    ]


def joined(parts: Sequence[Value], axis: int) -> Value:
    """Their concatenation."""
    net, axis = parts[0].net, parts[0].axis(axis)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    lengths = [part.shape[axis] for part in parts]
    shapes = (capacities((*before, length, *after)) for length in lengths)
    buffer = concat(list(map(fitted, map(buffer_of, parts), shapes)), axis)
    if is_counted(*lengths[:-1]):
        positions = sources = places(net, sum(lengths))
        for index, length in enumerate(lengths[:-1], 1):
            gap = number(net, capacity(length) - length)
            sources = sources + select(positions < number(net, sum(lengths[:index])), 0, gap)
        buffer = taken(buffer, sources, axis)
    return padded(buffer, (*before, sum(lengths), *after))


def stacked_on(stacked: Value, axis: int) -> Value:
    """The items [n, ...] of `stacked`, with their first axis moved to `axis`."""
    order = [*range(1, axis + 1), 0, *range(axis + 1, stacked.rank)]
    return padded(transpose(buffer_of(stacked), order), [stacked.shape[i] for i in order])


def merged_axes(stacked: Value, axis: int, lengths: Value | None = None) -> Value:
    """The items [n, ...] of `stacked`, concatenated on their `axis`.

    If they differ in their length there, `stacked` has their buffers, and `lengths` [n] says it.
    """
    net, (count, *shape) = stacked.net, stacked.shape
    room, shape[axis] = shape[axis], count * shape[axis]
    result = reshaped(stacked_on(stacked, axis), shape)
    if lengths is None:
        return result
    positions, total = true_positions(places(net, room) < unsqueeze(masked(lengths, 0), [1]))
    shape[axis] = new_count(total, positions.shape[0])
    return padded(taken(buffer_of(result), positions, axis), shape)


def either(condition: Value, a: Value, b: Value, counts: dict[tuple[Size, Size], Size]) -> Value:
    """One of two values of one rank. `counts` has those made for the same condition before."""
    net, shape = a.net, []
    for pair in zip(a.shape, b.shape, strict=True):
        if pair[0] != pair[1] and pair not in counts:
            chosen = select(condition, *(number(net, size) for size in pair))
            counts[pair] = new_count(cast(chosen, INT32), dims.maximum(*capacities(pair)))
        shape.append(counts.get(pair, pair[0]))
    room = capacities(shape)
    buffers = (full(net, room, 0, x.dtype) if x.size == 0 else buffer_of(x) for x in (a, b))
    return padded(select(condition, *(fitted(x, room) for x in buffers)), shape)
