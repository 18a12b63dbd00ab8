"""The remedy for `faults.CONV1D_BIAS`.

A 1-D convolution has a fourth axis, which is dropped after it. The sum with a number gets that
axis back, as does a scaling after one by a number, and the arithmetic that leads to either. Other
arithmetic keeps three axes, where it fuses with what follows.
"""

from collections.abc import Callable
from dataclasses import dataclass

from onnx2trt_layers.layers.movement.shuffle import before_reshape, reshape, with_rank
from onnx2trt_layers.layers.movement.slice import Broadcast
from onnx2trt_layers.network import Shape, Value, dtypes
from onnx2trt_layers.target import faults

AddLayer = Callable[[str, Value, Value, Shape], Value]


@dataclass(frozen=True)
class _Step:
    """The origin of an operation between `data` and `number`."""

    op: str
    data: Value
    number: Value
    swapped: bool


def with_conv1d_axis(op: str, x: Value, y: Value, shape: Shape, add_layer: AddLayer) -> Value:
    step = _as_step(op, x, y, shape) if x.net.target.has(faults.CONV1D_BIAS) else None
    if step is not None and _needs_four_axes(step):
        return reshape(_on_four_axes(step, add_layer), shape)
    result = add_layer(op, x, y, shape)
    result.origin = step
    return result


def _needs_four_axes(step: _Step) -> bool:
    earlier = step.data.origin
    is_scaled_again = isinstance(earlier, _Step) and earlier.number.size == 1
    return step.number.size == 1 if step.op in ("SUM", "SUB") else is_scaled_again


def _as_step(op: str, x: Value, y: Value, shape: Shape) -> _Step | None:
    is_arithmetic = op in ("SUM", "SUB", "PROD", "DIV") and dtypes.is_float(x.dtype)
    if not is_arithmetic or len(shape) != 3:
        return None
    for data, other in ((x, y), (y, x)):
        was_squeezed = isinstance(data.origin, _Step) or before_reshape(data).shape == (*shape, 1)
        number = other.origin.source if isinstance(other.origin, Broadcast) else other
        if was_squeezed and data.shape == shape and (number.array is not None or number.size == 1):
            return _Step(op, data, number, swapped=data is not x)
    return None


def _on_four_axes(last: _Step, add_layer: AddLayer) -> Value:
    steps = [last]
    while isinstance(earlier := steps[-1].data.origin, _Step):
        steps.append(earlier)
    result = before_reshape(steps[-1].data)
    for step in reversed(steps):
        number = with_rank(reshape(step.number, (*step.number.shape, 1)), 4)
        first, second = (number, result) if step.swapped else (result, number)
        result = add_layer(step.op, first, second, result.shape)
    return result
