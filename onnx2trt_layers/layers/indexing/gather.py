"""The gather layer in its three modes. Negative indices count from the end."""

from collections.abc import Sequence

import numpy as np

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.movement.extents import entry_extents
from onnx2trt_layers.layers.movement.folding import may_fold
from onnx2trt_layers.layers.movement.padding import pad_axis
from onnx2trt_layers.layers.movement.shuffle import static_shape
from onnx2trt_layers.layers.movement.slice import narrow, strided_slice
from onnx2trt_layers.network import Dim, Size, Value, dims, dtypes


def gather(x: Value, indices: Value, axis: int, *, in_range: bool = False) -> Value:
    """`in_range` promises that no index is negative or too large, whatever the inputs are."""
    axis = x.axis(axis)
    if x.net.running is not None and isinstance(length := x.shape[axis], Dim):
        # TensorRT checks shapes in a branch that is not taken too, and in a loop of no trips.
        x = pad_axis(x, axis, 0, dims.maximum(1 - length, 0))
    indices = indices if in_range else from_start(indices, [x.shape[axis]])
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if x.known is not None and indices.array is not None and may_fold(shape, x, indices):
        return x.net.constant(np.take(x.known, indices.array, axis), x.dtype)
    if x.known is None and (run := _even_run(indices)) is not None:
        return narrow(x, axis, run.start, len(run), run.step)
    return _add_layer(x, indices, "DEFAULT", shape, axis=axis)


def _even_run(indices: Value) -> range | None:
    """Constant indices as a range, if they are one: a slice fuses better than a gather."""
    if indices.array is None or indices.rank != 1 or indices.array.size < 3:
        return None
    first, steps = int(indices.array[0]), np.diff(indices.array)
    if not (step := int(steps[0])) or np.any(steps != step):
        return None
    return range(first, first + step * indices.array.size, step)


def gather_elements(x: Value, indices: Value, axis: int, *, in_range: bool = False) -> Value:
    axis = x.axis(axis)
    if indices.rank != x.rank:
        raise Invalid(f"the indices have rank {indices.rank}, but the data has rank {x.rank}")
    indices = indices if in_range else from_start(indices, [x.shape[axis]])
    used = [x.shape[i] if i == axis else size for i, size in enumerate(indices.shape)]
    for size, available in zip(used, x.shape, strict=True):
        x.net.require(dims.at_most(size, available), "the indices are larger than the data")
    x = strided_slice(x, [0] * x.rank, used)
    if x.known is not None and indices.array is not None:
        return x.net.constant(np.take_along_axis(x.known, indices.array, axis), x.dtype)
    return _add_layer(x, indices, "ELEMENT", indices.shape, axis=axis)


def gather_nd(x: Value, indices: Value, batch_axes: int = 0) -> Value:
    if not 0 <= batch_axes < min(x.rank, indices.rank):
        raise Invalid(f"batch_dims {batch_axes} must be below the ranks of data and indices")
    end = batch_axes + indices.static(-1, "the length of an index tuple")
    if not batch_axes < end <= x.rank:
        raise Invalid(f"index tuples of length {indices.shape[-1]} do not fit rank {x.rank}")
    for ours, theirs in zip(x.shape[:batch_axes], indices.shape, strict=False):
        reason = f"the batch axes of the data ({ours}) and the indices ({theirs}) differ"
        x.net.require(dims.equal(ours, theirs), reason)
    indices = from_start(indices, x.shape[batch_axes:end])
    if x.known is not None and indices.array is not None:
        batches = np.indices(indices.array.shape[:-1], sparse=True)[:batch_axes]
        return x.net.constant(x.known[(*batches, *np.moveaxis(indices.array, -1, 0))], x.dtype)
    shape = (*indices.shape[:-1], *x.shape[end:])
    return _add_layer(x, indices, "ND", shape, num_elementwise_dims=batch_axes)


def from_start(indices: Value, lengths: Sequence[Size]) -> Value:
    """Indices without negatives. `lengths` has one size, or one for each of the last axis."""
    net = indices.net
    if not dtypes.is_integer(indices.dtype):
        raise Invalid(f"indices must be integers, not {indices.dtype.name}")
    if indices.dtype not in (dtypes.INT32, dtypes.INT64):
        indices = cast(indices, dtypes.INT64)
    if indices.array is not None:
        for column, length in zip(indices.array.reshape(-1, len(lengths)).T, lengths, strict=True):
            for index in {int(column.min()), int(column.max())} if column.size else ():
                reason = f"index {index} is out of range for an axis of size {length}"
                net.require_at_least(length, max(index + 1, -index), reason)
        if not np.any(indices.array < 0):
            return indices
    elif not indices.sources and _limit_positions(indices, lengths):
        return indices
    if isinstance(indices.ceiling, Dim) and len(lengths) == 1:
        net.prefer(dims.less(indices.ceiling, lengths[0]), "the positions may outgrow their table")
    for name in net.lineages[indices.tensor.name].carried if indices.sources else ():
        net.facts.index_limits.setdefault(name, set()).update(lengths)
    # Only some TensorRT releases wrap by themselves, and no trial build can tell which.
    offset = net.constant(lengths[0] if len(lengths) == 1 else lengths, indices.dtype)
    return select(indices < 0, indices + offset, indices)


def _limit_positions(indices: Value, lengths: Sequence[Size]) -> bool:
    """Keeps positions that follow from sizes inside their axes. True if none is negative."""
    net, never_negative = indices.net, True
    for extent, length in zip(entry_extents(indices, len(lengths)), lengths, strict=True):
        if extent is None:
            net.facts.incomplete, never_negative = True, False
            continue
        low, high = extent
        inside = dims.minimum(dims.at_most(-length, low), dims.less(high, length))
        reason = f"the positions {low} to {high} do not fit an axis of size {length}"
        net.require(dims.maximum(inside, dims.equal(indices.size, 0)), reason)
        never_negative &= dims.bounds(low)[0] >= 0
    return never_negative


def _add_layer(
    x: Value, indices: Value, mode: str, shape: Sequence[Size], **attributes: int
) -> Value:
    net = x.net
    if (static := static_shape(shape)) is not None and 0 in static:
        return net.constant(np.zeros(static, x.dtype))
    kind = getattr(net.trt.GatherMode, mode)
    return net.add("gather_v2", x, indices, kind, dtype=x.dtype, shape=shape, **attributes)
