"""Layers that move data without computing."""

import zlib

import numpy as np

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import Layer, ReplayError, kernel


@kernel("CONSTANT", "IConstantLayer")
def constant(layer: Layer) -> Array:
    weights = layer.read("weights")
    return (np.zeros(0) if weights is None else weights).reshape(tuple(layer.shape))


@kernel("CAST", "ICastLayer")
@kernel("IDENTITY", "IIdentityLayer")
def identity(layer: Layer, x: Array) -> Array:
    return x


@kernel("SHAPE", "IShapeLayer")
def shape(layer: Layer, x: Array) -> Array:
    return np.array(x.shape, np.int64)


@kernel("SHUFFLE", "IShuffleLayer")
def shuffle(layer: Layer, x: Array, sizes: Array | None = None) -> Array:
    x = x.transpose(list(layer.first_transpose)[: x.ndim])
    wanted = layer.reshape_dims if sizes is None else sizes
    if wanted is not None:
        target = [int(size) for size in wanted]
        if layer.zero_is_placeholder:
            target = [size or x.shape[axis] for axis, size in enumerate(target)]
        x = x.reshape(target)
    return x.transpose(list(layer.second_transpose)[: x.ndim])


@kernel("SQUEEZE", "ISqueezeLayer")
def squeeze(layer: Layer, x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple(axes.flat))


@kernel("UNSQUEEZE", "IUnsqueezeLayer")
def unsqueeze(layer: Layer, x: Array, axes: Array) -> Array:
    return np.expand_dims(x, tuple(axes.flat))


@kernel("CONCATENATION", "IConcatenationLayer")
def concatenation(layer: Layer, *parts: Array) -> Array:
    return np.concatenate(parts, layer.axis)


@kernel("SLICE", "ISliceLayer")
def strided_slice(
    layer: Layer,
    x: Array,
    start: Array | None = None,
    size: Array | None = None,
    stride: Array | None = None,
    fill: Array | None = None,
    axes: Array | None = None,
) -> Array:
    sliced = layer.axes if axes is None else axes
    for axis, first, count, step in zip(
        range(x.ndim) if sliced is None else sliced,
        layer.start if start is None else start,
        layer.shape if size is None else size,
        layer.stride if stride is None else stride,
        strict=True,
    ):
        x = sample_axis(x, int(axis), int(first), int(count), int(step), layer.mode.name, fill)
    return x


def sample_axis(
    x: Array, axis: int, first: int, count: int, step: int, mode: str, fill: Array | None = None
) -> Array:
    if count < 0:
        raise ReplayError(f"the size {count} is negative")
    length = x.shape[axis]
    if (first, count, step) == (0, length, 1):
        return x
    positions = first + step * np.arange(count)
    inside = (positions >= 0) & (positions < length)
    if inside.all():
        return x.take(positions, axis)
    match mode:
        case "FILL":
            x = np.moveaxis(x, axis, 0)
            result = np.full(
                (count, *x.shape[1:]), 0 if fill is None else fill.reshape(()), x.dtype
            )
            result[inside] = x[positions[inside]]
            return np.moveaxis(result, 0, axis)
        case "CLAMP":
            return x.take(positions, axis, mode="clip")
        case "WRAP":
            return x.take(positions, axis, mode="wrap")
        case "REFLECT":
            period = max(2 * length - 2, 1)
            return x.take(np.minimum(positions % period, -positions % period), axis)
    raise ReplayError(f"the slice leaves axis {axis}, whose size is {length}")


@kernel("PADDING", "IPaddingLayer")
def padding(layer: Layer, x: Array) -> Array:
    for axis, before, after in zip(
        (-2, -1), layer.pre_padding_nd, layer.post_padding_nd, strict=True
    ):
        x = sample_axis(x, axis, -before, x.shape[axis] + before + after, 1, "FILL")
    return x


@kernel("GATHER", "IGatherLayer")
def gather(layer: Layer, x: Array, indices: Array) -> Array:
    """An index out of range is an error here, where the GPU gives a silent zero."""
    batch = layer.num_elementwise_dims
    if layer.mode.name == "ELEMENT":
        axis = layer.axis
        kept = tuple(slice(None if i == axis else size) for i, size in enumerate(indices.shape))
        return np.take_along_axis(x[kept], indices, axis)
    if layer.mode.name == "ND":
        batches = np.indices(indices.shape[:-1], sparse=True)[:batch]
        return np.asarray(x[(*batches, *np.moveaxis(indices, -1, 0))])
    if batch:
        return np.stack([a.take(i, layer.axis - 1) for a, i in zip(x, indices, strict=True)])
    return np.asarray(x.take(indices, layer.axis))


@kernel("FILL", "IFillLayer")
def fill(
    layer: Layer, sizes: Array | None = None, alpha: Array | None = None, beta: Array | None = None
) -> Array:
    target = tuple(int(size) for size in (layer.shape if sizes is None else sizes))
    first = np.asarray(layer.alpha if alpha is None else alpha)
    second = np.asarray(layer.beta if beta is None else beta)
    if layer.operation.name == "LINSPACE":
        steps = np.broadcast_to(second, len(target))
        grids = np.indices(target, sparse=True)
        return np.asarray(
            sum((grid * step for grid, step in zip(grids, steps, strict=True)), first)
        )
    random = np.random.default_rng(zlib.crc32(layer.name.encode()))  # The same in every run.
    draw = random.uniform if layer.operation.name == "RANDOM_UNIFORM" else random.normal
    return draw(first, second, target)
