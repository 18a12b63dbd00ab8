"""Layers that sum or compare along axes."""

from typing import Any

import numpy as np

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import Layer, ReplayError, axes_of, kernel

_MAX_K = 3840


@kernel("REDUCE", "IReduceLayer")
def reduce(layer: Layer, x: Array) -> Any:
    axes, keep = axes_of(layer.axes), layer.keep_dims
    floating = x.dtype.kind == "f"
    low, high = (-np.inf, np.inf) if floating else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    wide = np.float64 if floating else x.dtype
    match layer.op.name:
        case "MAX":
            return np.max(x, axes, keepdims=keep, initial=low)
        case "MIN":
            return np.min(x, axes, keepdims=keep, initial=high)
        case "PROD":
            return np.prod(x, axes, wide, keepdims=keep)
    total = np.sum(x, axes, wide, keepdims=keep)
    return total / np.prod([x.shape[axis] for axis in axes]) if layer.op.name == "AVG" else total


@kernel("SOFTMAX", "ISoftMaxLayer")
def softmax(layer: Layer, x: Array) -> Any:
    axes = axes_of(layer.axes)
    powers = x - x.max(axes, keepdims=True, initial=-np.inf)
    np.exp(powers, out=powers)
    wide = None if axes == (x.ndim - 1,) else np.float64  # Only there is NumPy's sum pairwise.
    powers /= powers.sum(axes, wide, keepdims=True).astype(powers.dtype)
    return powers


@kernel("MATRIX_MULTIPLY", "IMatrixMultiplyLayer")
def matrix_multiply(layer: Layer, a: Array, b: Array) -> Any:
    left, right = layer.op0.name, layer.op1.name
    a = a[..., None, :] if left == "VECTOR" else a.mT if left == "TRANSPOSE" else a
    b = b[..., None] if right == "VECTOR" else b.mT if right == "TRANSPOSE" else b
    if a.size and b.size and b.size == b.shape[-2] * b.shape[-1]:  # One product serves the batch.
        flat = a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])
        product = flat.reshape(*a.shape[:-1], b.shape[-1])
    else:
        product = a @ b
    return product.squeeze(tuple(axis for axis, op in ((-2, left), (-1, right)) if op == "VECTOR"))


@kernel("NORMALIZATION", "INormalizationLayer")
def normalization(layer: Layer, x: Array, scale: Array, bias: Array) -> Any:
    axes, groups = axes_of(layer.axes), layer.num_groups
    grouped = x
    if groups != 1:  # The channels of a group join the axes that are named.
        grouped = grouped.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
        axes = (2, *(axis + 1 for axis in axes if axis > 1))
        if scale.shape[1] == groups:
            scale, bias = (np.repeat(array, x.shape[1] // groups, 1) for array in (scale, bias))
    count = np.prod([grouped.shape[axis] for axis in axes])
    mean = grouped.sum(axes, np.float64, keepdims=True) / count
    centred = grouped - mean
    kept = [axis for axis in range(centred.ndim) if axis not in axes]
    every = list(range(centred.ndim))
    variance = np.expand_dims(np.einsum(centred, every, centred, every, kept), axes) / count
    centred /= np.sqrt(variance + layer.epsilon)
    return centred.astype(np.float32).reshape(x.shape) * scale + bias


@kernel("LRN", "ILRNLayer")
def local_response(layer: Layer, x: Array) -> Any:
    size, axis = layer.window_size, x.ndim - 3
    widths = [(size // 2, size // 2) if i == axis else (0, 0) for i in range(x.ndim)]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x * x, widths), size, axis)
    return x / (layer.k + layer.alpha * windows.mean(-1)) ** layer.beta


@kernel("CUMULATIVE", "ICumulativeLayer")
def cumulative(layer: Layer, x: Array, axis: Array) -> Array:
    direction = -1 if layer.reverse else 1
    items = np.moveaxis(x, int(axis), 0)[::direction]
    totals = np.cumsum(items, 0, np.float64 if x.dtype.kind == "f" else x.dtype)
    if layer.exclusive:
        totals = np.concatenate([np.zeros_like(totals[:1]), totals[:-1]])
    return np.moveaxis(totals[::direction], 0, int(axis))


@kernel("TOPK", "ITopKLayer")
def top_k(layer: Layer, x: Array, fed_k: Array | None = None) -> tuple[Array, Array]:
    (axis,) = axes_of(layer.axes)
    k = layer.k if fed_k is None else int(fed_k)
    if k > min(x.shape[axis], _MAX_K):
        raise ReplayError(f"K is {k}, above the axis's size {x.shape[axis]} or the limit {_MAX_K}")
    keys = x if layer.op.name == "MIN" else -x if x.dtype.kind == "f" else ~x
    order = np.argsort(keys, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order
