"""Quantized tensors as whole numbers in float32.

Between layers, a quantized tensor `q` travels as its *levels*, `q - zero_point`. The integers and
the real numbers that it stands for are deferred values that remember those levels, so neither is
computed unless an operator that knows nothing of quantization asks for it.

Scales and zero points have rank 0, or the rank of their tensor.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.movement.shuffle import Shuffle, reshape, transpose
from onnx2trt_layers.network import DType, Network, Value, dtypes
from onnx2trt_layers.network.dtypes import FLOAT32
from onnx2trt_layers.quantization.native_layers import (
    choose_native,
    compact_constant,
    compact_floats,
    dequantize_layer,
    quantize_layer,
    why_no_int8_layers,
)

#: TF32 has 11 significant bits.
_LARGEST_IN_TF32 = 2**11

Move = Callable[[Value], Value]


@dataclass(frozen=True, eq=False)
class Levels:
    """The origin of a tensor of `dtype` whose elements are `value + zero`, both float32."""

    value: Value
    zero: Value
    dtype: DType
    #: The real numbers and the scale that were rounded to these levels, if they are at hand.
    source: tuple[Value, Value] | None = None

    @cached_property
    def range(self) -> tuple[int, int]:
        """Bounds on the levels of an integer type. They include 0, which is what pads them."""
        if self.value.array is not None:
            return int(self.value.array.min(initial=0)), int(self.value.array.max(initial=0))
        low, high = dtypes.integer_range(self.dtype)
        if self.zero.array is None or not self.zero.array.size:
            return low - high, high - low
        return low - int(self.zero.array.max()), high - int(self.zero.array.min())

    @property
    def peak(self) -> int:
        return max(-self.range[0], self.range[1])

    @property
    def fits_tf32(self) -> bool:
        if dtypes.is_integer(self.dtype):
            return self.peak <= _LARGEST_IN_TF32
        return self.zero.is_all(0)

    @cached_property
    def operand(self) -> Value:
        """`value` for a layer to read: a large constant stays narrow in the plan."""
        if self.value.array is None or self.zero.array is None:
            return self.value
        if dtypes.is_float(self.dtype) and self.dtype.itemsize == 1 and self.zero.is_all(0):
            return compact_floats(self.value, self.dtype)
        return compact_constant(self.value, self.zero.array)

    def quantized(self) -> Value:
        """The elements in their own type."""
        if (constant := self.stored()) is not None:
            return constant
        return self.value.net.defer(self.dtype, self.value.shape, self._with_zero, self)

    def stored(self) -> Value | None:
        """The elements in their own type, if they are constant."""
        return None if self.value.array is None or self.zero.array is None else self._with_zero()

    def _with_zero(self) -> Value:
        return reinterpret(plus(self.value, self.zero), self.dtype)

    def moved(self, move: Move) -> Levels:
        return Levels(move(self.value), self.zero, self.dtype)


@dataclass(frozen=True, eq=False)
class Scaled:
    """The origin of the real numbers `levels * scale`. The scale is float32."""

    levels: Levels
    scale: Value

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.rank == self.levels.zero.rank == 0

    @property
    def has_positive_scale(self) -> bool:
        return self.scale.array is not None and bool(np.all(self.scale.array > 0))

    @property
    def is_symmetric_int8(self) -> bool:
        """Whether TensorRT's own layers, which have no zero points, can express it."""
        if not dtypes.is_integer(self.levels.dtype) or not self.has_positive_scale:
            return False
        low, high = self.levels.range
        if self.levels.value.array is not None:
            return low >= -128 and high <= 127
        return self.is_per_tensor and (low, high) == (-128, 127)

    @cached_property
    def native(self) -> Value:
        """The real numbers of a symmetric int8 activation, through TensorRT's own layers."""
        source = self.levels.source
        rounded_alike = source is not None and are_same(source[1], self.scale)
        real = source[0] if source and rounded_alike else self.levels.value * self.scale
        tensor = quantize_layer(real, self.scale)
        roundings_of(real.net).levels[tensor.name] = self.levels.value
        return dequantize_layer(tensor, self.scale, real.shape)

    def real(self, dtype: DType = FLOAT32) -> Value:
        net, levels = self.scale.net, self.levels
        is_constant = levels.value.array is not None

        def make() -> Value:
            native = (
                not is_constant
                and self.is_symmetric_int8
                and choose_native(net, why_no_int8_layers(net))
            )
            return cast(self.native if native else levels.operand * self.scale, dtype)

        # Vectors are biases and other parameters, which many builders want as constants.
        if is_constant and levels.value.rank <= 1:
            return cast(levels.value * self.scale, dtype)
        return net.defer(dtype, levels.value.shape, make, self)


@dataclass(frozen=True, eq=False)
class RoundedFloats:
    """The origin of `real / scale`, saturated and rounded to a narrow float."""

    real: Value
    scale: Value


@dataclass
class Roundings:
    """Where one network rounds to levels."""

    #: By the name of the tensor that is rounded.
    levels: dict[str, Value] = field(default_factory=dict)
    #: Whether a scale is computed from the data.
    has_dynamic_scales: bool = False


def roundings_of(net: Network) -> Roundings:
    roundings: Roundings = net.shared.setdefault(Roundings, Roundings())
    return roundings


def are_same(a: Value, b: Value) -> bool:
    if a.array is None or b.array is None:
        return a is b
    return np.array_equal(a.array, b.array)


def minus(x: Value, amount: Value) -> Value:
    return x if amount.is_all(0) else x - amount


def plus(x: Value, amount: Value) -> Value:
    return x if amount.is_all(0) else x + amount


def as_float32(x: Value) -> Value:
    """The elements of `x`, without a detour through integers if they come from levels."""
    if (levels := known_levels(x)) is not None:
        return plus(levels.value, levels.zero)
    return cast(x, FLOAT32)


def levels_of(quantized: Value, zero: Value) -> Levels:
    """`quantized - zero`, where `zero` is float32."""
    known = known_levels(quantized)
    if known is None:
        origin = quantized.origin
        source = (origin.real, origin.scale) if isinstance(origin, RoundedFloats) else None
        return Levels(minus(cast(quantized, FLOAT32), zero), zero, quantized.dtype, source)
    if are_same(known.zero, zero):
        return known
    return Levels(known.value - (zero - known.zero), zero, quantized.dtype)


def known_levels(x: Value) -> Levels | None:
    """The levels behind a quantized tensor, seen through transposes and reshapes."""
    if not isinstance(x.origin, Shuffle):
        return x.origin if isinstance(x.origin, Levels) else None
    plan = x.origin
    levels = plan.source.origin
    if not isinstance(levels, Levels) or levels.zero.rank:
        return None
    return levels.moved(_repeating(plan))


def known_scaled(x: Value) -> Scaled | None:
    """The levels and scale behind real numbers, seen through transposes and reshapes."""
    if not isinstance(x.origin, Shuffle):
        return x.origin if isinstance(x.origin, Scaled) else None
    plan, scaled = x.origin, x.origin.source.origin
    if not isinstance(scaled, Scaled) or not (scaled.is_per_tensor or plan.shape is None):
        return None
    move = _repeating(plan)
    zero, scale = (move(v) if v.rank else v for v in (scaled.levels.zero, scaled.scale))
    return Scaled(replace(scaled.levels.moved(move), zero=zero), scale)


def _repeating(plan: Shuffle) -> Move:
    def move(x: Value) -> Value:
        x = x if plan.first is None else transpose(x, plan.first)
        x = x if plan.shape is None else reshape(x, plan.shape)
        return x if plan.second is None else transpose(x, plan.second)

    return move


def on_levels(x: Value, move: Move) -> Value:
    """`move(x)`, done on the levels of `x` if it has any, so that the result has them too.

    `move` may only pick elements, by place or by order.
    """
    if (levels := known_levels(x)) is not None and not levels.zero.rank:
        return levels.moved(move).quantized()
    scaled = known_scaled(x)
    if scaled is not None and scaled.is_per_tensor and scaled.has_positive_scale:
        return Scaled(scaled.levels.moved(move), scaled.scale).real(x.dtype)
    return move(x)


def on_levels_with_fill(
    x: Value, pad: Callable[[Value, Value | None], Value], fill: Value | None
) -> Value:
    """`pad(x, fill)`, done on the levels of `x` if `fill` is their zero. None is a fill of 0."""
    levels = known_levels(x)
    zero = 0.0 if levels is None else _number(levels.zero)
    if zero is not None and zero == (0.0 if fill is None else _number(fill)):
        return on_levels(x, lambda moved: pad(moved, fill if moved is x else None))
    return pad(x, fill)


def _number(x: Value) -> float | None:
    return float(x.array.item()) if x.array is not None and x.size == 1 else None
