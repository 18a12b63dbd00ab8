"""The Scatter family, TensorScatter and MaxUnpool."""

from collections.abc import Sequence

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.elementwise.cast import widened
from onnx2trt_layers.layers.indexing import scatter as scattering
from onnx2trt_layers.layers.indexing.gather import from_start
from onnx2trt_layers.layers.math.scatter_reduce import accumulate_rows
from onnx2trt_layers.layers.movement.slice import Broadcast
from onnx2trt_layers.layers.nn.deconvolution import uncropped_sizes
from onnx2trt_layers.layers.nn.kv_cache import updated_cache
from onnx2trt_layers.lowering import Sizes, converter
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes
from onnx2trt_layers.network.facts import DistinctIndices

from .._checks import check_choice, require_shape
from .._windows import read_window

_OPERATIONS = {"add": "SUM", "mul": "PROD", "min": "MIN", "max": "MAX"}
_REDUCTIONS = ("none", *_OPERATIONS, "mean")


@converter("ScatterND", since=11)
def scatter_nd(
    net: Network, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    check_choice("reduction", reduction, _REDUCTIONS)
    depth = indices.static(indices.axis(-1), "the length of an index tuple")
    if depth > data.rank:
        raise Invalid(f"index tuples of length {depth} do not fit rank {data.rank}")
    indexed, inner, outer = data.shape[:depth], data.shape[depth:], indices.shape[:-1]
    require_shape("updates", updates, (*outer, *inner))
    if reduction == "none" and depth:
        _note_distinct(indices, indexed, None)
    rows = layers.full(net, outer, 0, dtypes.INT32)
    if depth:
        indices = from_start(indices, indexed)
        if reduction == "none" and not _repeats(indices):
            return scattering.scatter_nd(data, indices, updates)
        steps = [dims.product(indexed[axis + 1 :]) for axis in range(depth)]
        rows = layers.cast(indices, dtypes.INT32) * net.constant(steps, dtypes.INT32)
        rows = layers.reduce("SUM", rows, [-1])
    return _scatter_slices(data, depth, rows, updates, reduction)


@converter("Scatter", since=9)
@converter("ScatterElements", since=11)
def scatter_elements(
    net: Network, data: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    check_choice("reduction", reduction, _REDUCTIONS)
    axis = data.axis(axis)
    if indices.rank != data.rank:
        raise Invalid(f"the indices have rank {indices.rank}, but the data has rank {data.rank}")
    require_shape("updates", updates, indices.shape)
    others = [i for i in range(data.rank) if i != axis]
    for i in others:
        fits = dims.at_most(indices.shape[i], data.shape[i])
        net.require(fits, "the indices are larger than the data")
    if reduction == "none":
        _note_distinct(indices, [data.shape[axis]], axis)
    elif (line := _repeated_line(data, indices, axis)) is not None:
        order, rows = [axis, *others], layers.cast(from_start(line, [data.shape[axis]]), np.int32)
        data, updates = layers.transpose(data, order), layers.transpose(updates, order)
        y = _scatter_slices(data, 1, rows, updates, reduction)
        return layers.transpose(y, [order.index(i) for i in range(data.rank)])
    indices = from_start(indices, [data.shape[axis]])
    if reduction == "none" and not _repeats_along(indices, axis):
        return scattering.scatter_elements(data, indices, updates, axis)
    places = layers.full(net, (), 0, dtypes.INT32)
    for i, (size, length) in enumerate(zip(indices.shape, data.shape, strict=True)):
        own = indices if i == axis else layers.along(layers.arange(net, size), i, data.rank)
        places = places * length + layers.cast(own, dtypes.INT32)
    return _scatter_slices(data, data.rank, places, updates, reduction)


def _note_distinct(indices: Value, lengths: Sequence[Size], axis: int | None) -> None:
    """ONNX forbids two plain updates of one element, so test inputs must avoid them."""
    for name, fed in indices.net.inputs.items():
        if fed is indices:
            indices.net.facts.distinct_indices[name] = DistinctIndices(tuple(lengths), axis)


def _repeats(tuples: Value) -> bool:
    """Whether constant index tuples name a place twice. Exporters count on the last one winning."""
    if tuples.array is None:
        return False
    listed = tuples.array.reshape(-1, tuples.array.shape[-1])
    return len(np.unique(listed, axis=0)) < len(listed)


def _repeats_along(indices: Value, axis: int) -> bool:
    return indices.array is not None and not np.diff(np.sort(indices.array, axis), axis=axis).all()


def _repeated_line(data: Value, indices: Value, axis: int) -> Value | None:
    """The vector that was broadcast to the indices to move whole slices, as graph networks do."""
    source = indices.origin.source if isinstance(indices.origin, Broadcast) else indices
    whole = all(n == data.shape[i] for i, n in enumerate(indices.shape) if i != axis)
    if whole and source.size == source.shape[axis] == indices.shape[axis]:
        return layers.reshape(source, [source.size])
    return None


def _scatter_slices(data: Value, depth: int, rows: Value, updates: Value, reduction: str) -> Value:
    """`rows` are int32 row-major indices of the first `depth` axes."""
    net, width = data.net, dims.product(data.shape[depth:])
    x = layers.reshape(data, (dims.product(data.shape[:depth]), width))
    rows, updates = layers.reshape(rows, [rows.size]), layers.reshape(updates, (rows.size, width))
    if reduction == "none":
        if rows.array is not None:
            targets, from_end = np.unique(rows.array[::-1], return_index=True)
            updates = layers.gather(updates, net.constant(len(rows.array) - 1 - from_end), 0)
            rows = net.constant(targets)
        y = scattering.scatter_rows(x, rows, updates)
    elif reduction == "mean":
        y = _mean(x, rows, updates)
    elif data.dtype == dtypes.BOOL:
        op = "MAX" if reduction in ("add", "max") else "MIN"
        y = accumulate_rows(op, layers.cast(x, np.int32), rows, layers.cast(updates, np.int32))
    else:
        y = accumulate_rows(_OPERATIONS[reduction], widened(x), rows, widened(updates))
    return layers.reshape(layers.cast(y, data.dtype), data.shape)


def _mean(x: Value, rows: Value, updates: Value) -> Value:
    """A further column of ones counts the terms."""
    wide = dtypes.FLOAT32 if dtypes.is_float(x.dtype) else dtypes.INT64
    counted = [
        layers.concat([layers.cast(part, wide), layers.full(x.net, (part.shape[0], 1), 1, wide)], 1)
        for part in (x, updates)
    ]
    totals, width = accumulate_rows("SUM", counted[0], rows, counted[1]), x.shape[1]
    sums, counts = layers.narrow(totals, 1, 0, width), layers.narrow(totals, 1, width, 1)
    return sums / counts if dtypes.is_float(wide) else sums // counts


@converter("TensorScatter", since=24)
def tensor_scatter(
    net: Network,
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int,
    mode: str,
) -> Value:
    check_choice("mode", mode, ("linear", "circular"))
    axis = cache.axis(axis)
    if axis == 0 or update.rank != cache.rank:
        raise Invalid("the update must have the cache's rank, and axis 0 is the batch")
    room, length = cache.shape[axis], update.shape[axis]
    require_shape("update", update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    net.require(dims.at_most(length, room), "the update is longer than the cache")
    starts = None
    if write_indices is not None:
        require_shape("write_indices", write_indices, cache.shape[:1])
        starts = (
            from_start(write_indices, [room - length + 1]) if mode == "linear" else write_indices
        )
    if net.settings.cache_length is not None and cache in net.inputs.values():
        if (mode, axis, cache.rank) != ("linear", 2, 4):
            reason = "only a linear cache of [batch, heads, positions, size] is updated in place"
            raise Unsupported(reason, hint="Convert without --cache-length")
        net.facts.new_tokens.add(length)
        zeros = layers.full(net, cache.shape[:1], 0, dtypes.INT32)
        return updated_cache(cache, update, zeros if starts is None else starts)
    places = layers.along(layers.arange(net, length), axis, cache.rank)
    if starts is not None:
        places += layers.along(starts, 0, cache.rank)
    if mode == "circular":
        places -= places // room * room
    places = layers.expand(layers.cast(places, dtypes.INT32), update.shape)
    return scattering.scatter_elements(cache, places, update, axis)


@converter("MaxUnpool", since=9)
def max_unpool(
    net: Network,
    x: Value,
    indices: Value,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(kernel_shape, strides, None, pads, "NOTSET")
    if x.rank != window.rank + 2 or len(output_shape or x.shape) != x.rank:
        raise Invalid(f"kernel_shape and output_shape must fit an input of rank {x.rank}")
    require_shape("I", indices, x.shape)
    sizes = zip(uncropped_sizes(x.shape[2:], window), window.pre, window.post, strict=True)
    shape = output_shape or [*x.shape[:2], *(n - before - after for n, before, after in sizes)]
    count = dims.product(shape)
    _note_distinct(indices, [count], None)
    places = layers.cast(from_start(indices, [count]), dtypes.INT32)
    zeros = layers.full(net, shape, 0, x.dtype)
    return _scatter_slices(zeros, x.rank, places, x, "none")
