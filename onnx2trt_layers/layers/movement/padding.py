"""Padding: the padding layer where it fits, else a slice that reads past the edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from onnx2trt_layers.layers.movement.shuffle import channels_first, channels_last, static_shape
from onnx2trt_layers.layers.movement.slice import expand, strided_slice
from onnx2trt_layers.network import Size, Value, dims, dtypes

PADDING = "padding"

_LARGE = 2**20


@dataclass(frozen=True)
class Bordered:
    """The origin of `source` [N, C, *spatial] padded on its spatial axes. No `fill` means 0."""

    source: Value
    pre: tuple[int, ...]
    post: tuple[int, ...]
    fill: Value | None


@dataclass(frozen=True)
class FromEdges:
    """The origin of an image that is padded with its own pixels."""

    #: The same values, in the form that a convolution reads fastest.
    for_convolution: Callable[[], Value]


def pad(
    x: Value,
    before: Sequence[Size],
    after: Sequence[Size],
    mode: str = "FILL",
    fill: Value | None = None,
) -> Value:
    """Pads each axis; a negative amount crops, and cropping comes first.

    `mode` names a `trt.SampleMode`. `fill` is for "FILL", and defaults to zero.
    """
    net = x.net
    if all(amount == 0 for amount in (*before, *after)):
        return x
    shape = [n + b + a for n, b, a in zip(x.shape, before, after, strict=True)]
    for size in shape:
        net.require_at_least(size, 0, "the pads crop more than the axis holds")
    if mode != "FILL":
        return _pad_from_edges(x, before, after, mode)
    if fill is not None and fill.array is not None and not any(fill.array.tobytes()):
        fill = None
    if x.size == 0:
        return expand(net.constant(0, x.dtype) if fill is None else fill, shape)
    pre, post = static_shape(before), static_shape(after)

    def add_layer() -> Value:
        if fill is None and pre and post and _fits_padding_layer(x, pre, post) and 0 not in shape:
            return net.add("padding_nd", x, pre[-2:], post[-2:], dtype=x.dtype, shape=shape)
        padded = strided_slice(x, [-amount for amount in before], shape, mode="FILL", fill=fill)
        if x.rank > 2 and (before[0], after[0]) != (0, 0) and padded.known is None:
            net.facts.padded_batches.add(net.producers[padded.tensor.name].name)
        return padded

    if pre and post and x.known is None and dtypes.is_float(x.dtype) and _is_border(pre, post):
        _ = x.tensor  # Added now, or a long chain would be added by deep recursion.
        return net.defer(x.dtype, shape, add_layer, Bordered(x, pre[2:], post[2:], fill))
    return add_layer()


def pad_axis(x: Value, axis: int, before: Size, after: Size, fill: Value | None = None) -> Value:
    """Pads one axis with `fill` or zeros, or crops it by a negative amount."""
    pre, post = ([n if i == x.axis(axis) else 0 for i in range(x.rank)] for n in (before, after))
    return pad(x, pre, post, fill=fill)


def _is_border(pre: tuple[int, ...], post: tuple[int, ...]) -> bool:
    return min(pre + post) >= 0 and not any(pre[:2] + post[:2])


def _fits_padding_layer(x: Value, pre: tuple[int, ...], post: tuple[int, ...]) -> bool:
    on_last_two = not any(pre[:-2] + post[:-2])
    keeps_data = all(
        dims.less(-min(b, 0) - min(a, 0), n) != 0
        for n, b, a in zip(x.shape, pre, post, strict=True)
    )
    return (
        x.known is None and x.rank >= 4 and dtypes.is_float(x.dtype) and on_last_two and keeps_data
    )


def _pad_from_edges(x: Value, before: Sequence[Size], after: Sequence[Size], mode: str) -> Value:
    kept = [
        n + dims.minimum(b, 0) + dims.minimum(a, 0)
        for n, b, a in zip(x.shape, before, after, strict=True)
    ]
    added = [(dims.maximum(b, 0), dims.maximum(a, 0)) for b, a in zip(before, after, strict=True)]
    for size, (b, a) in zip(kept, added, strict=True):
        x.net.require(
            dims.at_most(dims.minimum(b + a, 1), size), "an empty axis has no edge to pad from"
        )
        if mode == "REFLECT" and (b, a) != (0, 0):
            # Other runtimes reject longer reflections, so default shape ranges avoid them.
            x.net.prefer(dims.less(dims.maximum(b, a), size), "the reflection outgrows the axis")
    x = strided_slice(x, [dims.maximum(-b, 0) for b in before], kept)
    shape = [size + b + a for size, (b, a) in zip(kept, added, strict=True)]
    start, net, label = [-b for b, _ in added], x.net, x.net.label
    is_image = x.rank > 3 and x.known is None and dtypes.is_float(x.dtype) and 0 not in shape
    if not is_image or start[:2] != [0, 0] or tuple(shape[:2]) != x.shape[:2]:
        return strided_slice(x, start, shape, mode=mode)

    def with_channels_last() -> Value:
        sizes = [shape[0], *shape[2:], shape[1]]
        return channels_first(strided_slice(channels_last(x), [0, *start[2:], 0], sizes, mode=mode))

    @cache
    def for_convolution() -> Value:
        with net.labelled(label):
            gains = (
                x.rank == 4
                and x.dtype in dtypes.HALVES
                and x.shape[1] % 8 == 0
                and dims.bounds(x.size)[1] >= _LARGE
            )
            forms, best = {"channels last": with_channels_last}, "channels last" if gains else None
            form = net.choose_by_speed(PADDING, forms, best, on_any_gpu=True)
            return padded if form is None else form()

    _ = x.tensor  # Added now, or a long chain would be added by deep recursion.
    add_layer = partial(strided_slice, x, start, shape, mode=mode)
    padded = net.defer(x.dtype, shape, add_layer, FromEdges(for_convolution))
    return padded
