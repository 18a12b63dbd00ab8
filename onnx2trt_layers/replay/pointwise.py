"""Layers that compute each element on its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import Layer, ReplayError, in_blocks, kernel

# NumPy has no erf. Up to 4, tanh(x * P(x * x)) with this fitted P is within 2e-7 of it.
_ERF_POLYNOMIAL = (
    5.68903137e-09,
    2.21677163e-08,
    -4.75472205e-06,
    8.44621674e-05,
    -0.000614625654,
    -0.000195433107,
    0.102769897,
    1.12837925,
)


def _erf(x: Array) -> Any:
    return in_blocks(_erf_of_block, x)


def _erf_of_block(x: Array) -> Any:
    x = np.clip(x, -4, 4, dtype=np.float32)
    square, total = x * x, np.full_like(x, _ERF_POLYNOMIAL[0])
    for coefficient in _ERF_POLYNOMIAL[1:]:  # As `np.polyval`, but in place.
        total *= square
        total += coefficient
    return np.tanh(total * x)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b >= 0) | (np.abs(a) == 1), np.power(a, np.abs(b)), 0)


def _along_whole_rows(function: Callable[[Array, Array], Any], a: Array, b: Array) -> Any:
    """NumPy's minimum and maximum take three times as long if they broadcast the last axis."""
    if a.shape[-1:] != b.shape[-1:]:
        length = b.shape[-1] if a.shape[-1] == 1 else a.shape[-1]
        a, b = (x if x.shape[-1] == length else np.full((*x.shape[:-1], length), x) for x in (a, b))
    return function(a, b)


_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": partial(_along_whole_rows, np.maximum),
    "MIN": partial(_along_whole_rows, np.minimum),
    "SUB": np.subtract,
    "DIV": _divide,
    "POW": _power,
    "FLOOR_DIV": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}

# The other unary operations have NumPy's names.
_UNARY: dict[str, Callable[[Array], Any]] = {
    "RECIP": np.reciprocal,
    "NEG": np.negative,
    "ERF": _erf,
    "NOT": np.logical_not,
    "ROUND": np.rint,
}

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (np.exp(-x) + 1),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x >= 0, x, a * x),
    "ELU": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.logaddexp(b * x, 0),
    "CLIP": lambda x, a, b: np.maximum(a, np.minimum(b, x)),
    "HARD_SIGMOID": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: np.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: x * (1 + _erf(x * 0.5**0.5)) / 2,
    "GELU_TANH": lambda x, a, b: (
        x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))) / 2
    ),
}


def _same_rank(*operands: Array) -> None:
    if len({operand.ndim for operand in operands}) > 1:
        raise ReplayError("the operands differ in rank")


@kernel("ELEMENTWISE", "IElementWiseLayer")
def elementwise(layer: Layer, a: Array, b: Array) -> Any:
    _same_rank(a, b)
    return _BINARY[layer.op.name](a, b)


@kernel("UNARY", "IUnaryLayer")
def unary(layer: Layer, x: Array) -> Any:
    name = layer.op.name
    return _UNARY[name](x) if name in _UNARY else getattr(np, name.lower())(x)


@kernel("ACTIVATION", "IActivationLayer")
def activation(layer: Layer, x: Array) -> Any:
    return _ACTIVATIONS[layer.type.name](x, layer.alpha, layer.beta)


@kernel("PARAMETRIC_RELU", "IParametricReLULayer")
def parametric_relu(layer: Layer, x: Array, slopes: Array) -> Array:
    return np.where(x >= 0, x, x * slopes)


@kernel("SELECT", "ISelectLayer")
def select(layer: Layer, condition: Array, if_true: Array, if_false: Array) -> Array:
    _same_rank(condition, if_true, if_false)
    if if_true.dtype == if_false.dtype == np.float32:  # Twice as fast, with the same bits.
        first, second = if_true.view(np.int32), if_false.view(np.int32)
        return np.asarray(second ^ (first ^ second) * condition).view(np.float32)
    return np.where(condition, if_true, if_false)


@kernel("SCALE", "IScaleLayer")
def scale(layer: Layer, x: Array) -> Array:
    axis = layer.channel_axis
    shape = {
        "UNIFORM": (),
        "CHANNEL": (-1,) + (1,) * (x.ndim - axis - 1),
        "ELEMENTWISE": x.shape[axis:],
    }
    for name, apply in (("scale", np.multiply), ("shift", np.add), ("power", np.power)):
        if (weights := layer.read(name)) is not None:
            x = apply(x, weights.reshape(shape[layer.mode.name]))
    return x
