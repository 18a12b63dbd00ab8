"""Operators that follow from comparing positions: OneHot, Trilu, EyeLike and ReverseSequence."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.layers.indexing.gather import from_start
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dims, dtypes
from onnx2trt_layers.network.axes import normalize_axis


@converter("OneHot", since=9)
def one_hot(net: Network, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    if depth.size != 1 or values.shape != (2,):
        raise Invalid("depth must have one element, and values two")
    (count,) = layers.cast(depth, dtypes.INT64).sizes("the input 'depth'")
    net.require_at_least(count, 1, f"depth must be positive, not {count}")
    axis = normalize_axis(axis, indices.rank + 1)
    for name in indices.sources:  # Others are allowed, but would leave test outputs all off.
        net.facts.index_limits.setdefault(name, set()).add(count)
    hot = layers.unsqueeze(layers.cast(indices, dtypes.INT64), [axis])
    hot = layers.select(hot < 0, hot + count, hot)
    classes = layers.along(layers.arange(net, count), axis, hot.rank)
    off, on = (layers.gather(values, net.constant(i), 0) for i in range(2))
    return layers.select(layers.equal(hot, classes), on, off)


@converter("Trilu", since=14)
def trilu(net: Network, x: Value, k: Value | None = None, *, upper: int) -> Value:
    if x.rank < 2:
        raise Invalid(f"the input must have rank 2 or more, not {x.rank}")
    diagonals, limit = _diagonals(x), 0 if k is None else layers.reshape(k, ())
    return layers.select(diagonals < limit if upper else diagonals > limit, 0, x)


@converter("EyeLike", since=9)
def eye_like(net: Network, x: Value, *, k: int, dtype: int | None = None) -> Value:
    if x.rank != 2:
        raise Invalid(f"the input must have rank 2, not {x.rank}")
    wanted = x.dtype if dtype is None else element_type(dtype, "dtype")
    return layers.cast(layers.equal(_diagonals(x), k), wanted)


def _diagonals(x: Value) -> Value:
    """Which diagonal of the last two axes each element is on; those above the main one are > 0."""
    rows, columns = (layers.arange(x.net, size) for size in x.shape[-2:])
    return columns - layers.along(rows, 0, 2)


@converter("ReverseSequence", since=10)
def reverse_sequence(
    net: Network, x: Value, sequence_lens: Value, *, batch_axis: int, time_axis: int
) -> Value:
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise Invalid("batch_axis and time_axis must be the first two axes of the input")
    batch, duration = x.shape[batch_axis], x.shape[time_axis]
    reason = f"sequence_lens has {sequence_lens.size} entries for a batch of {batch}"
    net.require(dims.equal(sequence_lens.size, batch), reason)
    lengths = layers.along(from_start(sequence_lens, [duration + 1]), batch_axis, 2)
    times = layers.along(layers.arange(net, duration, lengths.dtype), time_axis, 2)
    items = layers.along(layers.arange(net, batch, lengths.dtype), batch_axis, 2)
    sources = layers.select(times < lengths, lengths - 1 - times, times)
    outer, inner = (sources, items) if time_axis == 0 else (items, sources)
    rows = layers.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    return layers.gather(rows, outer * x.shape[1] + inner, 0, in_range=True)
