"""Adds new keys or values to a cache of [batch, heads, positions, head size]."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.layers.movement.padding import pad_axis
from onnx2trt_layers.layers.nn.attention_masks import per_sample
from onnx2trt_layers.network import Size, Value, dims, dtypes
from onnx2trt_layers.target.target import Capability

cache_update_layer = Capability.of_layer("kv_cache_update")


def extend_cache(past: Value | None, new: Value) -> Value:
    return new if past is None else layers.concat([past, new], 2)


def resized(x: Value, axis: int, size: Size) -> Value:
    """Cut, or padded with zeros, at the end of an axis."""
    return pad_axis(x, axis, 0, size - x.shape[x.axis(axis)])


def copied_cache(past: Value | None, new: Value, starts: Value, room: Size) -> Value:
    """A cache with the first `starts[sample]` positions of `past`, then `new`, then zeros."""
    batch, heads, count, size = new.shape
    if past is not None:
        _check_fit(past, new)
    if room == count and (past is None or past.shape[2] == 0):
        return new
    offsets = layers.along(layers.arange(new.net, room, dtypes.INT32), 2, 4) - per_sample(starts)
    if past is not None:  # A concatenation is the faster way to lengthen it.
        past = extend_cache(past, new) if room == past.shape[2] + count else resized(past, 2, room)
    if count != 1:
        sources = layers.expand(layers.clip(offsets, 0, count - 1), [batch, heads, room, size])
        new = layers.gather_elements(new, sources, 2, in_range=True)
    placed = layers.select(offsets < count, new, 0)
    return layers.select(offsets < 0, 0 if past is None else past, placed)


def updated_cache(past: Value, new: Value, starts: Value) -> Value:
    """`past` with `new` written from `starts[sample]` on, in its own memory."""
    net, room, count = past.net, past.shape[2], new.shape[2]
    hint = "Convert without --cache-length"
    if not net.target.has(cache_update_layer):
        raise Unsupported(f"{net.target.name} cannot update a cache in place", hint=hint)
    if past.dtype not in (dtypes.FLOAT32, *dtypes.HALVES):
        raise Unsupported(f"a cache of {past.dtype.name} cannot be updated in place", hint=hint)
    if not past.tensor.is_network_input:
        raise Unsupported(
            "a cache is updated in place only in the type of its input",
            hint="Export the model in 16 bits, and leave out --fp16 and --bf16",
        )
    _check_fit(past, new)
    net.require(dims.at_most(count, room), f"{count} new positions do not fit a cache of {room}")
    starts = layers.clip(layers.cast(starts, dtypes.INT32), 0, room - count)  # Or it would spill.
    linear = net.trt.KVCacheMode.LINEAR
    return net.add("kv_cache_update", past, new, starts, linear, dtype=past.dtype, shape=past.shape)


def _check_fit(past: Value, new: Value) -> None:
    reason = f"the cache {past} does not fit the new keys and values {new}"
    past.net.require(int(past.rank == 4), reason)
    for axis in (0, 1, 3):
        past.net.require(dims.equal(past.shape[axis], new.shape[axis]), reason)
