"""The ordinary operators that random graphs are made of, each with random attributes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks.fuzz.drafts import Draft, Misfit, Tensor

Operator = Callable[[Draft, Tensor], Tensor]

#: Each stands here as often as it is to be drawn.
OPERATORS: list[Operator] = []


def drawn(times: int) -> Callable[[Operator], Operator]:
    def register(operator: Operator) -> Operator:
        OPERATORS.extend([operator] * times)
        return operator

    return register


@drawn(8)
def activation(draft: Draft, x: Tensor) -> Tensor:
    plain = "Relu Relu Sigmoid Tanh Softplus Softsign HardSwish Mish Erf Abs Neg Exp Sin Cos"
    op = draft.pick(*plain.split(), "LeakyRelu", "Elu", "Selu", "HardSigmoid", "Clip", "PRelu")
    if op == "Clip":
        return draft.node(op, x, draft.pick(-1.0, 0.0, None), draft.pick(0.7, 6.0))
    if op == "PRelu":
        return draft.node(op, x, _broadcast_constant(draft, x))
    return draft.node(op, x, **({} if op in plain.split() else {"alpha": draft.pick(0.1, 0.4)}))


@drawn(2)
def function_of_positives(draft: Draft, x: Tensor) -> Tensor:
    return draft.node(draft.pick("Sqrt", "Log", "Reciprocal"), _positive(draft, x))


def _positive(draft: Draft, x: Tensor) -> Tensor:
    if all(array.min() > 0.01 for array in x.arrays):
        return x
    return draft.node("Add", draft.node("Abs", x), 0.5)


def _broadcast_constant(draft: Draft, x: Tensor) -> Any:
    shape = [n if isinstance(n, int) and draft.pick(0, 1) else 1 for n in x.shape]
    return draft.noise(*shape[draft.below(x.rank + 1) :])


def _partner(draft: Draft, x: Tensor) -> Tensor:
    """An earlier tensor that broadcasts to `x`, or a new input."""
    fitting = [
        other
        for other in draft.results
        if other is not x
        and other.rank == x.rank
        and all(n in (1, m) for n, m in zip(other.shape, x.shape, strict=True))
    ]
    if fitting and draft.below(4):
        return draft.pick(*fitting)
    return draft.input([array.shape for array in x.arrays])


@drawn(10)
def arithmetic(draft: Draft, x: Tensor) -> Tensor:
    op = draft.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max", "Pow")
    if op == "Pow":
        return draft.node(op, x, draft.pick(2.0, 3.0))
    if draft.pick(0, 1):
        other = _partner(draft, x)
        return draft.node(op, x, _positive(draft, other) if op == "Div" else other)
    constant = _broadcast_constant(draft, x)
    return draft.node(
        op, *draft.pick((x, constant), (x, constant) if op == "Div" else (constant, x))
    )


@drawn(2)
def choice(draft: Draft, x: Tensor) -> Tensor:
    other = _partner(draft, x)
    condition = draft.node(draft.pick("Greater", "Less"), x, draft.pick(other, 0.3))
    if draft.below(3):
        return draft.node("Where", condition, x, draft.pick(other, -0.5))
    return draft.node("Cast", condition, to=x.code)


@drawn(3)
def cast_and_back(draft: Draft, x: Tensor) -> Tensor:
    _refuse_near_whole(x)
    other_float = TensorProto.FLOAT if x.code == TensorProto.FLOAT16 else TensorProto.FLOAT16
    cast = draft.node("Cast", x, to=draft.pick(other_float, TensorProto.INT32, TensorProto.INT64))
    if draft.pick(0, 1):
        cast = draft.node(draft.pick("Add", "Mul", "Max"), cast, np.array(3, cast.arrays[0].dtype))
    return draft.node("Cast", cast, to=x.code)


def _refuse_near_whole(x: Tensor) -> None:
    """Where a function levels off at a whole number, precision alone decides how it rounds."""
    for array in x.arrays:
        gaps = np.abs(array - np.rint(array))
        if np.mean((gaps > 0) & (gaps < 1e-3)) > 0.03:
            raise Misfit


@drawn(1)
def rounding(draft: Draft, x: Tensor) -> Tensor:
    _refuse_near_whole(x)
    return draft.node(draft.pick("Floor", "Ceil", "Round", "Sign"), x)


def _window(draft: Draft, x: Tensor) -> dict[str, list[int]]:
    if not 3 <= x.rank <= 5:
        raise Misfit
    kernel = [draft.pick(1, 2, 3, 3, 5) for _ in x.shape[2:]]
    return {
        "kernel_shape": kernel,
        "strides": [draft.pick(1, 1, 1, 2, 2, 3) for _ in kernel],
        "pads": draft.pick([k // 2 for k in kernel * 2], [draft.below(k) for k in kernel * 2]),
    }


@drawn(10)
def convolution(draft: Draft, x: Tensor) -> Tensor:
    window, channels = _window(draft, x), x.fixed(1)
    groups = draft.pick(1, 1, 1, channels, math.gcd(channels, 2))
    maps = groups * (draft.pick(1, 3, 4, 8, 16, 32) if groups <= 2 else draft.pick(1, 1, 2))
    kernel = window["kernel_shape"]
    op = draft.pick("Conv", "Conv", "Conv", "ConvTranspose")
    sides = (maps, channels // groups) if op == "Conv" else (channels, maps // groups)
    weights = draft.noise(*sides, *kernel, scale=(channels // groups * math.prod(kernel)) ** -0.5)
    dilations = [draft.pick(1, 1, 1, 2) for _ in kernel]
    bias = draft.pick([], [draft.noise(maps)])
    return draft.node(op, x, weights, *bias, group=groups, dilations=dilations, **window)


@drawn(4)
def pool(draft: Draft, x: Tensor) -> Tensor:
    window = _window(draft, x)
    if any(x.least(axis) < size for axis, size in enumerate(window["kernel_shape"], 2)):
        return draft.node(draft.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if draft.pick(0, 1):
        # On a window that starts past the input, ONNX's shape inference and onnxruntime disagree.
        reach = np.subtract(window["kernel_shape"], window["pads"][x.rank - 2 :])
        ceil_mode = draft.pick(0, 0, 1) if all(reach >= window["strides"]) else 0
        return draft.node("MaxPool", x, ceil_mode=ceil_mode, **window)
    return draft.node("AveragePool", x, count_include_pad=draft.pick(0, 1), **window)


@drawn(7)
def product(draft: Draft, x: Tensor) -> Tensor:
    if x.rank >= 2 and not draft.below(4):
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        return draft.node("MatMul", x, draft.node("Transpose", _partner(draft, x), perm=order))
    length, width = x.fixed(-1), draft.pick(1, 3, 8, 10, 16, 33, 64)
    if x.rank == 2 and draft.pick(0, 1):
        weights = draft.noise(width, length, scale=length**-0.5)
        return draft.node("Gemm", x, weights, draft.noise(width), transB=1)
    return draft.node("MatMul", x, draft.noise(length, width, scale=length**-0.5))


@drawn(3)
def along_an_axis(draft: Draft, x: Tensor) -> Tensor:
    op, axis = draft.pick("Softmax", "Softmax", "LogSoftmax", "CumSum"), draft.below(x.rank)
    return draft.node(op, x, axis) if op == "CumSum" else draft.node(op, x, axis=axis)


@drawn(4)
def reduction(draft: Draft, x: Tensor) -> Tensor:
    op = "Reduce" + draft.pick("Sum", "Mean", "Mean", "Max", "Min", "L2", "LogSumExp")
    axes = sorted({draft.below(x.rank) for _ in range(draft.pick(1, 1, 2))})
    return draft.node(op, x, axes, keepdims=draft.pick(0, 1))


@drawn(1)
def ranking(draft: Draft, x: Tensor) -> Tensor:
    axis = draft.below(x.rank)
    if draft.pick(0, 1):
        return draft.node_of(2, "TopK", x, [1 + draft.below(min(x.least(axis), 5))], axis=axis)[0]
    return draft.node("Cast", draft.node(draft.pick("ArgMax", "ArgMin"), x, axis=axis), to=x.code)


@drawn(4)
def normalization(draft: Draft, x: Tensor) -> Tensor:
    op = draft.pick("Layer", "Instance", "Batch") + "Normalization"
    size = x.fixed(-1 if op == "LayerNormalization" else 1)
    statistics = [draft.noise(size), np.abs(draft.noise(size)) + 0.5] * op.startswith("Batch")
    return draft.node(op, x, draft.noise(size), draft.noise(size), *statistics)


@drawn(4)
def transpose(draft: Draft, x: Tensor) -> Tensor:
    if x.rank < 2:
        raise Misfit
    return draft.node("Transpose", x, perm=draft.random.permutation(x.rank).tolist())


@drawn(4)
def reshape(draft: Draft, x: Tensor) -> Tensor:
    axis = draft.below(x.rank)
    match draft.pick("merge", "split", "Flatten", "Unsqueeze", "DepthToSpace"):
        case "merge":
            return draft.node("Reshape", x, [0] * axis + [-1])
        case "split" if x.rank < 5:
            return draft.node("Reshape", x, [0] * (x.rank - 1) + [draft.pick(2, 3, 4), -1])
        case "Unsqueeze" if x.rank < 5:
            return draft.node("Unsqueeze", x, [axis])
        case "DepthToSpace":
            return draft.node("DepthToSpace", x, blocksize=2, mode=draft.pick("DCR", "CRD"))
    return draft.node("Flatten", x, axis=axis)


@drawn(5)
def selection(draft: Draft, x: Tensor) -> Tensor:
    axis = draft.below(x.rank)
    length = x.least(axis)
    match draft.pick("Slice", "Slice", "Gather", "Split"):
        case "Gather":
            indices = draft.random.integers(-length, length, draft.pick((), (1,), (5,)))
            return draft.node("Gather", x, indices, axis=axis)
        case "Split":
            first, second = draft.node_of(2, "Split", x, axis=axis, num_outputs=2)
            draft.results.append(first)
            return second
    step, start = draft.pick(1, 1, 2, -1), draft.below((length + 1) // 2)
    ends = ([start], [draft.pick(-1, 10**6)]) if step > 0 else ([-1 - start], [-(10**6)])
    return draft.node("Slice", x, *ends, [axis], [step])


@drawn(3)
def pad(draft: Draft, x: Tensor) -> Tensor:
    axes = sorted({draft.below(x.rank) for _ in range(2)})
    amounts = [draft.below(min(x.least(axis), 4)) for axis in axes * 2]
    mode = draft.pick("constant", "constant", "reflect", "edge")
    return draft.node("Pad", x, amounts, draft.pick(None, 0.5), axes, mode=mode)


@drawn(3)
def join(draft: Draft, x: Tensor) -> Tensor:
    axis = draft.below(x.rank)
    if draft.below(4):
        return draft.node("Concat", x, _partner(draft, x), axis=axis)
    return draft.node("Tile", x, [1 + (index == axis) for index in range(x.rank)])


@drawn(3)
def resize(draft: Draft, x: Tensor) -> Tensor:
    if x.rank not in (3, 4):
        raise Misfit
    attributes = {
        "mode": draft.pick("nearest", "linear"),
        "nearest_mode": draft.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": draft.pick(
            "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
        ),
    }
    if draft.pick(0, 1):
        scales = [1, 1, *[draft.pick(2, 2, 3, 1.5, 0.5)] * (x.rank - 2)]
        return draft.node("Resize", x, None, np.array(scales, np.float32), **attributes)
    spatial = [2 + draft.below(20) for _ in x.shape[2:]]
    sizes = draft.node("Concat", draft.node("Shape", x, end=2), spatial, axis=0)
    return draft.node("Resize", x, None, None, sizes, **attributes)
