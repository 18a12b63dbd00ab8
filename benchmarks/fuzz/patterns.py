"""Nodes that come together in real models, or that have faster forms only at some sizes."""

import math

import numpy as np

from benchmarks.fuzz.drafts import Draft, Misfit, Tensor
from benchmarks.fuzz.operators import drawn


def _convolved(
    draft: Draft, x: Tensor, maps: int, taps: int, groups: int = 1, step: int = 1
) -> Tensor:
    rank, channels = x.rank - 2, x.fixed(1) // groups
    if not 1 <= rank <= 3:
        raise Misfit
    weights = draft.noise(maps, channels, *[taps] * rank, scale=(channels * taps**rank) ** -0.5)
    pads = [draft.pick(taps // 2, taps // 2, 0)] * 2 * rank
    attributes = {"group": groups, "pads": pads, "strides": [step] * rank}
    return draft.node("Conv", x, weights, draft.noise(maps), **attributes)


@drawn(2)
def before_a_convolution(draft: Draft, x: Tensor) -> Tensor:
    rank = x.rank - 2
    if draft.pick(0, 1):
        x = draft.node("Resize", x, None, np.array([1, 1, *[2] * rank], np.float32))
    else:
        x = draft.node("Pad", x, [0, 0, *[1] * rank] * 2, mode=draft.pick("reflect", "edge"))
    return _convolved(draft, x, draft.pick(3, 16, 32), 3)


@drawn(3)
def unusual_convolution(draft: Draft, x: Tensor) -> Tensor:
    channels = x.fixed(1)
    match draft.pick("stem", "groups", "depthwise", "long", "sparse", "patches"):
        case "stem" if channels < 16:
            return _convolved(draft, x, 48, draft.pick(4, 7), step=draft.pick(2, 4))
        case "groups" | "stem":
            wide = _convolved(draft, x, draft.pick(32, 128), 1)
            return _convolved(draft, wide, wide.fixed(1), 3, wide.fixed(1) // draft.pick(4, 8))
        case "sparse":
            return _convolved(draft, x, 32, draft.pick(1, 3), step=draft.pick(5, 9))
        case "patches":
            side = draft.pick(2, 3, 4)
            return _convolved(draft, x, draft.pick(24, 40), side, step=side)
        case "long" if x.rank == 3:
            return _convolved(draft, x, 8, draft.pick(33, 70), math.gcd(channels, 2))
    return _convolved(draft, x, channels, draft.pick(5, 7), channels)


@drawn(1)
def squeeze_and_excite(draft: Draft, x: Tensor) -> Tensor:
    return draft.node("Mul", x, draft.node("Sigmoid", draft.node("GlobalAveragePool", x)))


def _activated(draft: Draft, x: Tensor) -> Tensor:
    if draft.pick(0, 1):
        return draft.node("Mul", x, draft.node("Sigmoid", x))
    gate = draft.node("Add", draft.node("Erf", draft.node("Div", x, math.sqrt(2))), 1.0)
    return draft.node("Mul", draft.node("Mul", x, gate), 0.5)


@drawn(2)
def layer_with_activation(draft: Draft, x: Tensor) -> Tensor:
    if x.rank > 2 and not draft.below(3):
        return _activated(draft, _convolved(draft, x, x.fixed(1), 3, x.fixed(1)))
    inner, outer = x.fixed(-1), draft.pick(8, 21, 64)
    product = draft.node("MatMul", x, draft.noise(inner, outer, scale=inner**-0.5))
    return _activated(draft, draft.node("Add", product, draft.noise(outer)))


@drawn(1)
def outer_sum(draft: Draft, x: Tensor) -> Tensor:
    if x.arrays[-1].shape[-1] > 2**10:  # The sum would be too large even to try.
        raise Misfit
    rows, columns = (draft.node("Unsqueeze", x, [axis]) for axis in (-1, -2))
    return draft.node("Add", rows, draft.node("Neg", columns))


@drawn(1)
def relative_shift(draft: Draft, x: Tensor) -> Tensor:
    """As a Conformer has it, after a product with the positions."""
    rows, inner, outer = x.fixed(-2), x.fixed(-1), [0] * (x.rank - 2)
    y = draft.node("MatMul", x, draft.noise(inner, 2 * rows - 1, scale=inner**-0.5))
    y = draft.node("Reshape", draft.node("Pad", y, [1, 0], None, [-1]), [*outer, 2 * rows, rows])
    y = draft.node("Reshape", draft.node("Slice", y, [1], [2 * rows], [-2]), [*outer, rows, -1])
    return draft.node("Slice", y, [0], [rows], [-1])


@drawn(2)
def group_normalization(draft: Draft, x: Tensor) -> Tensor:
    """As PyTorch exports it."""
    channels = x.fixed(1)
    groups = draft.pick(channels, math.gcd(channels, 4), 1)
    y = draft.node("Reshape", x, [0, groups, -1])
    y = draft.node("InstanceNormalization", y, *(np.full(groups, n, draft.dtype) for n in (1, 0)))
    y = draft.node("Reshape", y, draft.node("Shape", x))
    scale, bias = (draft.noise(channels, *[1] * (x.rank - 2)) for _ in range(2))
    return draft.node("Add", draft.node("Mul", y, scale), bias)
