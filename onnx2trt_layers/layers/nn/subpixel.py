"""A deconvolution written as a convolution and a shuffle.

With stride s, the outputs at positions r, r + s, r + 2s, ... see only the taps r, r + s, ... So
each of the s phases is a plain convolution, and a shuffle interleaves them.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.movement.padding import pad, pad_axis
from onnx2trt_layers.layers.movement.shuffle import rearranged, reshape, transpose, unsqueeze
from onnx2trt_layers.layers.movement.slice import expand, narrow, strided_slice
from onnx2trt_layers.layers.nn.convolution import convolution
from onnx2trt_layers.layers.nn.depth_to_space import choose_concatenation
from onnx2trt_layers.layers.nn.windows import Window
from onnx2trt_layers.network import Size, Value, dims, dtypes

#: The most taps of a depthwise phase that are spelled out as products.
_MAX_PRODUCTS = 9


def why_not_products(x: Value, window: Window, groups: int) -> str | None:
    taps = map(dims.ceil_divide, window.kernel, _phase_strides(x, window))
    is_small = window.rank == 2 and dims.at_most(dims.product(taps), _MAX_PRODUCTS) == 1
    return None if x.shape[1] == groups > 1 and is_small else "it is not small and depthwise"


def undilated_if_strided(kernel: Value, window: Window) -> tuple[Value, Window]:
    """Beside a stride, spells a dilation out as zeros between the taps."""
    if max(window.strides) == 1 or max(window.dilations) == 1:
        return kernel, window
    for axis, (dilation, extent) in enumerate(
        zip(window.dilations, window.extents, strict=True), 2
    ):
        shape = list(kernel.shape)
        shape[axis] *= dilation
        taps = pad_axis(unsqueeze(kernel, [axis + 1]), axis + 1, 0, dilation - 1)
        kernel = narrow(reshape(taps, shape), axis, 0, extent)
    return kernel, replace(window, kernel=window.extents, dilations=(1,) * window.rank)


def _phase_strides(x: Value, window: Window) -> list[int]:
    """A single input element reaches each tap once, so each tap can be a phase of its own."""
    return [
        k if size == 1 and max(window.dilations) == 1 else s
        for size, k, s in zip(x.shape[2:], window.kernel, window.strides, strict=True)
    ]


def _by_phases(
    compute: Callable[[Value, Value, Value | None, Window, int, list[int]], Value],
    x: Value,
    kernel: Value,
    bias: Value | None,
    window: Window,
    groups: int,
    shape: Sequence[Size],
) -> Value:
    """The deconvolution whose result has `shape`."""
    kernel, window = undilated_if_strided(kernel, window)
    rank, (batch, maps, *_) = window.rank, shape
    strides = _phase_strides(x, window)
    taps, leads, before, after, offsets = [], [], [], [], []
    for axis, stride in enumerate(strides):
        taps.append(math.ceil(window.kernel[axis] / stride))
        # Where there is room, zero taps in front let the convolution's padding do the cropping.
        lead = -window.pre[axis] % stride
        leads.append(lead if window.kernel[axis] + lead <= taps[axis] * stride else 0)
        skipped, offset = divmod(window.pre[axis] + leads[axis], stride)
        if skipped > (reach := (taps[axis] - 1) * window.dilations[axis]):
            skipped, offset = reach, offset + (skipped - reach) * stride
        before.append(reach - skipped)
        after.append(
            math.ceil((window.extents[axis] + leads[axis] - window.post[axis]) / stride) - 1
        )
        offsets.append(offset)
    phases = math.prod(strides)
    if bias is not None:
        bias = reshape(expand(reshape(bias, [maps, 1]), [maps, phases]), [maps * phases])
    plain = Window(tuple(taps), (1,) * rank, window.dilations, tuple(before), tuple(after))
    kernel = _phase_kernel(kernel, groups, strides, leads, taps)
    y = compute(x, kernel, bias, plain, groups, strides)
    sizes = y.shape[-2 * rank :: 2]
    y = reshape(y, [batch, maps, *(n * s for n, s in zip(sizes, strides, strict=True))])
    return cast(strided_slice(y, [0, 0, *offsets], shape), x.dtype)


def _phases_by_convolution(
    x: Value, kernel: Value, bias: Value | None, window: Window, groups: int, strides: list[int]
) -> Value:
    """The phases as [N, M, rows, stride, columns, stride], and likewise for other ranks."""
    phases = math.prod(strides)
    maps = kernel.static(0, "the number of output channels") // phases
    if groups == 1 and (spread := choose_concatenation(x, maps, strides)):

        def by_phase(v: Value) -> Value:
            return rearranged(v, [maps, phases, v.size // (maps * phases)], [1, 0, 2], v.shape)

        y = convolution(x, by_phase(kernel), None if bias is None else by_phase(bias), window)
        sizes = (n for pair in zip(y.shape[2:], strides, strict=True) for n in pair)
        return reshape(spread(y, strides), [y.shape[0], maps, *sizes])
    y, rank = convolution(x, kernel, bias, window, groups), window.rank
    split = [y.shape[0], y.shape[1] // math.prod(strides), *strides, *y.shape[2:]]
    interleaved = [axis for i in range(rank) for axis in (2 + rank + i, 2 + i)]
    return transpose(reshape(y, split), [0, 1, *interleaved])


def _phases_by_products(
    x: Value, kernel: Value, bias: Value | None, window: Window, groups: int, strides: list[int]
) -> Value:
    """Depthwise phases as [N, C, M / C, rows, stride, columns, stride].

    Nothing is summed over channels, so one element-wise kernel can write each output in its place.
    """
    weights = [1, groups, kernel.shape[0] // (groups * math.prod(strides))]
    weights += [1, strides[0], 1, strides[1]]
    dtype = dtypes.FLOAT32 if x.dtype == dtypes.BFLOAT16 else x.dtype  # Too coarse to sum in.
    x, kernel = cast(x, dtype), cast(kernel, dtype)
    shape = [*x.shape[:2], *window.output_sizes(x.net, x.shape[2:])]
    x = pad(x, [0, 0, *window.pre], [0, 0, *window.post])
    terms = []
    for row, column in np.ndindex(*window.kernel):
        start = [0, 0, row * window.dilations[0], column * window.dilations[1]]
        tap = reshape(narrow(narrow(kernel, 2, row, 1), 3, column, 1), weights)
        terms.append(unsqueeze(strided_slice(x, start, shape), [2, 4, 6]) * tap)
    if bias is not None:
        terms.append(reshape(cast(bias, dtype), weights))
    return reduce(operator.add, terms)


def _phase_kernel(
    kernel: Value, groups: int, strides: list[int], leads: list[int], taps: list[int]
) -> Value:
    """From [C, M / groups, *kernel] to [M * phases, C / groups, *taps]."""
    channels, maps, *sizes = kernel.shape
    tails = [t * s - k - lead for t, s, k, lead in zip(taps, strides, sizes, leads, strict=True)]
    kernel = pad(kernel, [0, 0, *leads], [0, 0, *tails])
    split = [n for pair in zip(taps, strides, strict=True) for n in pair]
    kernel = reshape(kernel, [groups, channels // groups, maps, *split])
    kernel = transpose(kernel, [0, 2, *range(4, kernel.rank, 2), 1, *range(3, kernel.rank, 2)])
    kernel = reshape(kernel, [groups * maps * math.prod(strides), channels // groups, *taps])
    for axis, count in enumerate(taps, 2):
        kernel = narrow(kernel, axis, count - 1, count, -1 if count > 1 else 1)
    return kernel


subpixel_convolution = partial(_by_phases, _phases_by_convolution)
subpixel_products = partial(_by_phases, _phases_by_products)
