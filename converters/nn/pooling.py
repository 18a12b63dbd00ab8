"""The pools: max, average and Lp, sliding and global."""

from collections.abc import Callable
from dataclasses import replace

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.nn import pooling
from onnx2trt_layers.layers.nn.spatial_mean import spatial_mean
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Shape, Value, dims, dtypes

from .._windows import read_window


@converter("MaxPool")
def max_pool(
    net: Network,
    x: Value,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
    node: NodeInfo,
) -> Value | tuple[Value, Value]:
    window = read_window(kernel_shape, strides, dilations, pads, auto_pad)
    window = _sliding_over(x, window, ceil_mode)
    if not node.wants(1):
        return pooling.max_pool(x, window)
    y, positions = pooling.max_pool_with_positions(x, window)
    if storage_order:
        positions = _column_major(positions, x.shape[2:])
    planes = layers.arange(net, x.shape[0] * x.shape[1]) * dims.product(x.shape[2:])
    starts = layers.reshape(planes, (*x.shape[:2], *[1] * window.rank))
    return y, layers.cast(positions, dtypes.INT64) + starts


def _column_major(positions: Value, spatial: Shape) -> Value:
    """Turns row-major indices into column-major ones."""
    result = layers.full(positions.net, (), 0, positions.dtype)
    for size in reversed(spatial):
        outer = positions // size
        result, positions = result * size + (positions - outer * size), outer
    return result


@converter("AveragePool")
def average_pool(
    net: Network,
    x: Value,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(kernel_shape, strides, dilations, pads, auto_pad)
    sliding = _sliding_over(x, window, ceil_mode)
    # What ceil mode adds never counts in onnxruntime and PyTorch, but does in ONNX's own evaluator.
    # PyTorch's exports settle that for plain windows; it has no dilated ones.
    if count_include_pad and sliding != window and window.extents != window.kernel:
        raise Unsupported(
            "runtimes disagree on whether the overhang of a dilated window in ceil mode counts",
            hint="Set count_include_pad to 0, or replace ceil_mode with explicit pads",
        )
    return pooling.average_pool(x, sliding, window if count_include_pad else None)


@converter("LpPool", since=2)
def lp_pool(
    net: Network,
    x: Value,
    *,
    auto_pad: str,
    kernel_shape: list[int],
    p: int,
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    window = read_window(kernel_shape, strides, dilations, pads, auto_pad)
    window = _sliding_over(x, window, ceil_mode)
    return _norm(x, p, lambda powers: pooling.sum_pool(powers, window))


@converter("GlobalAveragePool")
def global_average_pool(net: Network, x: Value) -> Value:
    return _over_space("AVG", x)


@converter("GlobalMaxPool")
def global_max_pool(net: Network, x: Value) -> Value:
    return _over_space("MAX", x)


@converter("GlobalLpPool", since=2)
def global_lp_pool(net: Network, x: Value, *, p: int) -> Value:
    return _norm(x, p, lambda powers: _over_space("SUM", powers))


def _over_space(op: str, x: Value) -> Value:
    for size in x.shape[2:]:
        x.net.require_at_least(size, 1, "an empty axis cannot be pooled")
    return spatial_mean(x) if op == "AVG" else layers.reduce(op, x, range(2, x.rank), keep=True)


def _norm(x: Value, p: int, total: Callable[[Value], Value]) -> Value:
    if p < 1:
        raise Invalid(f"p must be at least 1, not {p}")
    wide = layers.cast(x, dtypes.FLOAT32)  # The powers would overflow float16.
    if p == 2:
        norm = layers.unary("SQRT", total(wide * wide))
    else:
        powers = layers.binary("POW", layers.unary("ABS", wide), p)
        norm = layers.binary("POW", total(powers), 1 / p)
    return layers.cast(norm, x.dtype)


def _sliding_over(x: Value, window: Window, ceil_mode: int) -> Window:
    """The window with ceil mode said as padding.

    TensorRT's own rounding up keeps a last window that starts past the input, which ONNX drops.
    """
    if x.rank != window.rank + 2:
        raise Invalid(f"kernel_shape {list(window.kernel)} does not fit an input of rank {x.rank}")
    if not ceil_mode or window.same is not None:
        return window
    post = []
    for size, stride, extent, before, after in zip(
        x.shape[2:], window.strides, window.extents, window.pre, window.post, strict=True
    ):
        most = min(after + stride - 1, max(extent - 1, after - 1))
        room = size + before - extent
        post.append(after if (room + most) // stride == (room + after) // stride else most)
    return replace(window, post=tuple(post))
