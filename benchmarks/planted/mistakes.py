"""Ways to get an operator wrong. Each wraps the built-in converter, and spoils one node."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnx2trt_layers import layers
from onnx2trt_layers.lowering.registry import built_in, converter, stand_in_for
from onnx2trt_layers.network import Value, dtypes

Convert = Callable[..., Any]
#: Takes the right converter with its network bound, then the inputs and the attributes.
Mistake = Callable[..., Any]


def planted(op: str, mistake: Mistake, nodes: Callable[[str], bool]) -> Convert:
    """A converter for `op` that makes the mistake in the nodes with these names."""
    entry = built_in().find("", op, onnx.defs.onnx_opset_version())
    assert entry is not None

    def convert(net: Any, *inputs: Any, **attributes: Any) -> Any:
        right = functools.partial(stand_in_for(entry.function), net)
        return (
            mistake(right, *inputs, **attributes)
            if nodes(net.label)
            else right(*inputs, **attributes)
        )

    # It takes over the signature, but not the name and marks of a built-in converter.
    functools.update_wrapper(convert, entry.function, assigned=("__annotations__",), updated=())
    return converter(op)(convert)


def result(change: Callable[[Value], Value]) -> Mistake:
    return lambda right, *inputs, **attributes: change(right(*inputs, **attributes))


def operand(index: int, change: Callable[[Any], Any]) -> Mistake:
    def mistake(right: Convert, *inputs: Any, **attributes: Any) -> Any:
        return right(*inputs[:index], change(inputs[index]), *inputs[index + 1 :], **attributes)

    return mistake


def attribute(**wrong: Any) -> Mistake:
    return lambda right, *inputs, **attributes: right(*inputs, **attributes | wrong)


def without(index: int) -> Mistake:
    return operand(index, lambda given: None)


def instead(function: Callable[..., Value]) -> Mistake:
    return lambda right, *inputs, **attributes: function(*inputs)


two_percent = result(lambda y: y * 1.02)
two_percent_in_16_bits = result(lambda y: y * 1.02 if y.dtype in dtypes.HALVES else y)
flipped_kernel = operand(1, lambda w: w.net.constant(np.flip(w.constant("the kernel"), -1)))


def swapped(right: Convert, a: Value, b: Value, **attributes: Any) -> Any:
    return right(b, a, **attributes)


def edge_padding(right: Convert, x: Value, *others: Any, pads: list[int], **attributes: Any) -> Any:
    half = len(pads) // 2
    padded = layers.pad(x, [0, 0, *pads[:half]], [0, 0, *pads[half:]], "CLAMP")
    return right(padded, *others, pads=None, **attributes)


def shifted_padding(right: Convert, *inputs: Any, pads: list[int], **attributes: Any) -> Any:
    half = len(pads) // 2
    moved = [pads[0] - 1, *pads[1:half], pads[half] + 1, *pads[half + 1 :]]
    return right(*inputs, pads=moved, **attributes)


def naive_softmax(right: Convert, x: Value, *, axis: int, **attributes: Any) -> Value:
    powers = layers.unary("EXP", x)
    return powers / layers.reduce("SUM", powers, [axis], keep=True)


def off_by_one_from_the_end(right: Convert, x: Value, indices: Value, **attributes: Any) -> Any:
    last = x.shape[attributes["axis"]] - 1
    return right(
        x, layers.select(indices < 0, layers.maximum(indices + last, 0), indices), **attributes
    )


def rounding_down(right: Convert, x: Value, scale: Value, *others: Any, **attributes: Any) -> Any:
    return right(layers.unary("FLOOR", x / scale) * scale, scale, *others, **attributes)


def half_a_step_down(
    right: Convert, x: Value, scale: Value, *others: Any, **attributes: Any
) -> Any:
    return right(x - scale * 0.5, scale, *others, **attributes)


def rounding_down_by_hand(
    right: Convert, x: Value, scale: Value, zero: Value, **attributes: Any
) -> Value:
    """Unlike `rounding_down`, it leaves no trace of being a quantization."""
    levels = layers.unary("FLOOR", x / scale) + layers.cast(zero, x.dtype)
    return layers.cast(layers.clip(levels, *dtypes.integer_range(zero.dtype)), zero.dtype)


def wrong_past(position: int) -> Mistake:
    """Along the second axis, as with a table that is too short."""

    def change(y: Value) -> Value:
        places = layers.along(layers.arange(y.net, y.shape[1]), 1, y.rank)
        return layers.select(places < position, y, y * 0.5)

    return result(change)


first_sample_only = result(lambda y: layers.expand(layers.narrow(y, 0, 0, 1), y.shape))
