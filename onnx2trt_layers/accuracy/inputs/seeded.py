"""Seeded inputs, as valid for a model as its conversion could tell.

The styles are "signed", which finds the most faults; "small", "positive", "ones" and "zeros", for
models that cannot take that; "picture", "large" and "whole", for those that give nothing on it;
"calm" and "calmer", for those that are chaotic on it; and "backwards", for negative indices.
"no numbers" is for a model that asks for NaN or infinity.
"""

import math
import re
from collections.abc import Iterator
from itertools import count

import numpy as np

from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array, DType, Shape, dtypes
from onnx2trt_layers.network.dims import Evaluator
from onnx2trt_layers.network.facts import Facts
from onnx2trt_layers.shapes.input_axes import Point, evaluate

_MASK = re.compile(r"(?!.*(?:position|index|indices|idx|_ids)).*mask(?!ed)", re.IGNORECASE)
#: The styles that are "signed" with the floats scaled.
_SCALES = {"large": 30, "calm": 0.1, "calmer": 0.01}


def draw_inputs(
    lowered: Lowered, point: Point, seed: int, style: str = "signed"
) -> Iterator[tuple[str, Array]]:
    random, facts = np.random.default_rng(seed), lowered.net.facts
    shapes, values = evaluate(lowered.axes.shapes, point), evaluate(lowered.axes.values, point)
    value_of, scale, is_picture = Evaluator(point), _SCALES.get(style, 1), style == "picture"
    style = "signed" if is_picture or style in _SCALES else style
    for port in lowered.signature.inputs:
        name, shape = port.name, shapes[port.name]
        limits = [n for n in map(value_of, facts.index_limits.get(name, ())) if n]
        if name in values:
            array = np.reshape(values[name], shape)
        elif filled := facts.filled.get(name):
            least, most = value_of(filled.least) or 1, value_of(filled.most) or 1
            array = _filled(random, shape, min(least, most), most, filled.offset)
        elif name in facts.size_inputs:  # The model allows one value, so the engine ignores it.
            array = np.full(shape, _allowed_size(facts, name, point))
        elif name in facts.zeros:
            array = np.zeros(shape)
        elif distinct := facts.distinct_indices.get(name):
            lengths = [value_of(length) or 1 for length in distinct.lengths]
            array = _distinct(random, shape, lengths, distinct.axis)
        elif name in facts.lengths and (full := value_of(facts.lengths[name])):
            array = random.integers((full + 1) // 2, full, shape, endpoint=True)
            array.flat[:1] = full
        elif name in facts.rates and style not in ("ones", "zeros"):
            array = random.uniform(0.7, 1, shape)
        elif name in facts.compared_with and style != "zeros":
            constants = sorted(facts.compared_with[name], reverse=True)
            if style == "signed":  # And one that equals none of them, for the remaining branch.
                constants.append(next(n for n in count(constants[-1] // 2) if n not in constants))
            array = np.full(shape, constants[seed % len(constants)])
        elif _MASK.match(name) and not dtypes.is_float(port.dtype) and style != "zeros":
            array = _mask(random, shape)
        elif is_picture and _is_picture(port.dtype, port.shape):
            array = _picture(random, port.dtype, shape)
        else:
            array = _draw(random, port.dtype, shape, min(limits, default=None), style)
            array = array * scale if dtypes.is_float(port.dtype) else array
        yield name, dtypes.convert(np.asarray(array), port.dtype)


def changes_inputs(lowered: Lowered, style: str) -> bool:
    """Whether "picture", or a style that scales floats, gives other inputs than "signed"."""
    ports = lowered.signature.inputs
    if style == "picture":
        return any(_is_picture(port.dtype, port.shape) for port in ports)
    return any(dtypes.is_float(port.dtype) for port in ports)


def _is_picture(dtype: DType, shape: Shape) -> bool:
    has_channels = len(shape) == 4 and not {shape[1], shape[3]}.isdisjoint((1, 3))
    return has_channels and (dtypes.is_float(dtype) or dtype == dtypes.UINT8)


def _picture(random: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Rows of dark strokes on a light ground. Noise has neither edges nor flat areas."""
    is_first = shape[1] in (1, 3)
    height, width = shape[2:] if is_first else shape[1:3]
    rows, columns = np.arange(height)[:, None], np.arange(width)
    is_dark = (random.random((shape[0], height, width)) < 0.45)[:, rows // 5, columns // 2]
    is_dark &= (rows % 32 > 8) & (rows % 32 < 24) & (columns % 12 > 1)
    gray = np.expand_dims(np.where(is_dark, -0.9, 0.9), 1 if is_first else 3)
    pixels = gray + random.uniform(-0.1, 0.1, shape)
    return np.asarray(pixels if dtypes.is_float(dtype) else (pixels + 1) * 127)


def is_plain_data(lowered: Lowered, name: str) -> bool:
    """Whether an integer input may hold any values, being no size, index, flag or mask."""
    facts = lowered.net.facts
    roles = (
        *(lowered.axes.values, facts.size_inputs, facts.zeros, facts.lengths, facts.filled),
        *(facts.index_limits, facts.distinct_indices, facts.compared_with),
    )
    return not _MASK.match(name) and not any(name in role for role in roles)


def _allowed_size(facts: Facts, name: str, point: Point) -> int:
    def is_allowed(size: int) -> bool:
        value_of = Evaluator(point | dict.fromkeys(facts.size_inputs[name], size))
        return all(value_of(condition) != 0 for condition in facts.requirements)

    return next(filter(is_allowed, (*range(1, 65), 0, -1)), 1)


def _distinct(
    random: np.random.Generator, shape: tuple[int, ...], lengths: list[int], axis: int | None
) -> Array:
    """Indices that repeat only if there are more of them than places."""
    places = math.prod(lengths)
    if axis is not None:
        lines = random.random((*shape[:axis], places, *shape[axis + 1 :])).argsort(axis)
        return lines.take(np.arange(shape[axis]), axis, mode="wrap")
    count = math.prod(shape) // len(lengths)
    flat = random.choice(places, count, replace=count > places)
    return np.stack(np.unravel_index(flat, lengths), -1).reshape(shape)


def _filled(
    random: np.random.Generator, shape: tuple[int, ...], least: int, most: int, offset: int | None
) -> Array:
    if offset is not None:
        return random.integers(least, most, shape, endpoint=True) + offset
    return np.arange(shape[1]) < random.integers(least, most, (shape[0], 1), endpoint=True)


def _mask(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Ones, then some padding: a row of only zeros has no defined attention."""
    if not shape or not shape[-1]:
        return np.ones(shape)
    lengths = random.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
    return np.asarray(np.arange(shape[-1]) < lengths)


def _draw(
    random: np.random.Generator, dtype: DType, shape: tuple[int, ...], limit: int | None, style: str
) -> Array:
    if style in ("ones", "zeros"):
        return np.full(shape, style == "ones")
    if dtype == dtypes.BOOL:
        return random.random(shape) < 0.5
    if style == "no numbers" and dtypes.is_float(dtype):
        return random.choice([np.nan, np.inf, -np.inf, 1], shape)
    if style == "whole" and limit is None:
        return random.integers(0 if dtype.kind == "u" else -1, 4, shape)
    if dtypes.is_float(dtype):
        return (
            random.uniform(0.05, 1, shape) if style == "positive" else random.standard_normal(shape)
        )
    low, high = dtypes.integer_range(dtype)
    if limit is not None and low < 0 and style == "backwards":
        return random.integers(max(low, -limit), 0, shape)
    if limit is not None:
        low, high = 0, min(high, limit - 1 if style == "signed" else (limit - 1) // 4)
    elif style == "positive":
        low, high = 1, min(high, 4)
    elif style == "small":  # With no zero, which would end a product.
        return random.choice([n for n in (-3, -2, -1, 1, 2, 3) if low <= n <= high], shape)
    elif dtype.itemsize > 1:
        low, high = max(low, -100), 100
    return random.integers(low, high, shape, endpoint=True)
