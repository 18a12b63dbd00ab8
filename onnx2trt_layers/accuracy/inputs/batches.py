"""Tests an engine at large batches with one row that the reference has computed.

In most models the rows of a batch do not meet. Then each row must give what it gives alone,
whatever the other rows hold.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Array, Shape
from onnx2trt_layers.network.dims import Symbol
from onnx2trt_layers.shapes.input_axes import Point, evaluate

Arrays = Mapping[str, Array]


def batch_axis(lowered: Lowered) -> Symbol | None:
    """Gives the one batch axis of a plain plan, if each output has it once."""
    axes = [axis.symbol for axis in lowered.ranges[0].search.axes if axis.role == "batch"]
    if len(axes) != 1 or lowered.is_staged:
        return None
    is_shown = all(port.shape.count(axes[0].dim) == 1 for port in lowered.signature.outputs)
    return axes[0] if is_shown else None


def larger_batches(lowered: Lowered, batch: Symbol, point: Point) -> list[Point]:
    """Gives `point` with a small odd batch, and with the largest that a profile has for it."""
    sizes = [
        each.ends[2][batch]
        for each in lowered.ranges
        if all(each.ends[0][s] <= n <= each.ends[2][s] for s, n in point.items() if s is not batch)
    ]
    points = [point | {batch: n} for n in sorted({min(3, *sizes), max(sizes)}) if n > 1]
    return list(filter(lowered.ranges[0].search.takes, points))


def with_row(
    lowered: Lowered, batch: Symbol, point: Point, row: Arrays
) -> Iterator[tuple[Arrays, range]]:
    """Gives inputs that hold `row` among seeded rows, and its places: first even, then odd."""
    shapes, seeded = evaluate(lowered.axes.shapes, point), {}
    if any(array.dtype.kind != "f" for array in row.values()):  # Floats need none.
        seeded = dict(draw_inputs(lowered, point, seed=1, style="positive"))
    for first in (0, 1):
        places, feeds = range(first, point[batch], 2), dict(row)
        for name, shape in lowered.axes.shapes.items():
            if batch.dim in shape:
                own, is_float = row[name], row[name].dtype.kind == "f"
                feeds[name] = (
                    _like(own, shapes[name]) if is_float else seeded[name].astype(own.dtype)
                )
                feeds[name][_at(shape, batch, slice(first, None, 2))] = row[name]
        yield feeds, places


def _like(row: Array, shape: tuple[int, ...]) -> Array:
    """Other values of the row's own sizes, which the engine's types were chosen for."""
    return np.resize(np.roll(row, 1 + row.size // 3), shape)


def row_of(lowered: Lowered, batch: Symbol, outputs: Arrays, place: int) -> Arrays:
    """A copy, so that the whole batch can be freed."""
    ports, index = lowered.signature.outputs, slice(place, place + 1)
    return {port.name: outputs[port.name][_at(port.shape, batch, index)].copy() for port in ports}


def _at(shape: Shape, batch: Symbol, index: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * shape.index(batch.dim), index)
