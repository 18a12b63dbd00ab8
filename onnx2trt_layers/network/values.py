"""The one kind of thing that converters pass around."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from onnx2trt_layers.errors import Invalid, NeedsConstant
from onnx2trt_layers.network import dims, dtypes
from onnx2trt_layers.network.dims import Dim, Shape, Size
from onnx2trt_layers.network.dtypes import Array, DType

if TYPE_CHECKING:
    from onnx2trt_layers.network.network import Network

Extent: TypeAlias = tuple[Size, Size]


def _operator(op: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        from onnx2trt_layers.layers.elementwise import binary  # The layers import this module.

        return binary(op, other, self) if swap else binary(op, self, other)

    return apply


class Value:
    """A constant, an array of sizes, or a tensor, always with the model's own element type.

    It becomes a layer only when `tensor` is read. Operators work as in NumPy, with these
    differences: `/` on integers truncates, `==` is identity (see `layers.equal`), and the other
    operand takes this one's type. Make values with the methods of `Network`.
    """

    __slots__ = (
        "_alias_of",
        "_make",
        "_tensor",
        "ceiling",
        "dtype",
        "extent",
        "known",
        "moves_zero",
        "net",
        "origin",
        "shape",
    )
    __array_ufunc__ = None  # Makes `array * value` call __rmul__.

    def __init__(
        self,
        net: Network,
        dtype: DType,
        shape: Shape,
        make: Callable[[], Any],
        *,
        known: Array | None = None,
        origin: object = None,
    ) -> None:
        self.net, self.dtype, self.shape = net, dtype, shape
        #: The elements, if no tensor is needed to tell them; an object array if some are `Dim`s.
        self.known = known
        #: How a deferred value is made, so that the next builder can merge with it.
        self.origin = origin
        #: The smallest and largest element, for positions that are computed from sizes.
        self.extent: Extent | None = None
        #: The largest element that some data gives, for positions that count flags in the data.
        self.ceiling: Size | None = None
        #: Whether it is an element-wise function that may not map 0 to 0.
        self.moves_zero = False
        self._make = make
        self._tensor: Any = None
        self._alias_of: Value | None = None

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(repr, self.shape))}]"

    @property
    def tensor(self) -> Any:
        """The TensorRT tensor, whose type is `dtypes.carrier(self.dtype)`."""
        if self._tensor is None:
            self._tensor = self._make()
        return self._tensor

    @property
    def array(self) -> Array | None:
        """The elements of a constant, else None."""
        symbolic = self.known is not None and self.known.dtype != self.dtype
        return None if symbolic else self.known

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return dims.product(self.shape)

    @property
    def sources(self) -> frozenset[str]:
        """The model inputs whose elements (not just shapes) this value depends on."""
        return frozenset() if self.array is not None else self.net.sources(self.tensor)

    def retyped(self, dtype: DType) -> Value:
        """The same tensor, as another type that has the same carrier."""
        source = self if self._alias_of is None else self._alias_of  # A chain would recurse.
        value = Value(self.net, dtype, self.shape, lambda: source.tensor)
        value._alias_of = source
        return value

    def axis(self, axis: int) -> int:
        """Checks an axis of this value, and counts a negative one from the end."""
        return normalize_axis(axis, self.rank)

    def constant(self, what: str) -> Array:
        """The elements, or a refusal that calls this value `what`."""
        if self.array is None:
            raise NeedsConstant(f"{what} must be known at build time", self.sources)
        return self.array

    def static(self, axis: int, what: str) -> int:
        """The size of an axis, or a refusal that calls it `what`."""
        size = self.shape[axis]
        if isinstance(size, Dim):
            reason = f"{what} must be known at build time, but is {size}"
            raise NeedsConstant(reason, self.net.sizes.sources(size))
        return size

    def sizes(self, what: str = "a size") -> list[Size]:
        """The elements of an integer value, flattened, for use in shapes."""
        if not dtypes.is_integer(self.dtype) and self.dtype != dtypes.BOOL:
            raise Invalid(f"{what} must hold integers, not {self.dtype.name}")
        if self.known is None:
            return self.net.sizes.elements(self, what)
        return [n if isinstance(n, Dim) else int(n) for n in self.known.flat]

    def is_all(self, number: float) -> bool:
        """Whether this is a constant that holds only `number`."""
        return self.array is not None and bool(np.all(self.array == number))

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value; compare it with None, or read .array")

    def __neg__(self) -> Value:
        from onnx2trt_layers.layers.elementwise import unary

        return unary("NEG", self)

    def __invert__(self) -> Value:
        from onnx2trt_layers.layers.elementwise import unary

        return unary("NOT", self)

    __add__, __radd__ = _operator("SUM"), _operator("SUM", swap=True)
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", swap=True)
    __mul__, __rmul__ = _operator("PROD"), _operator("PROD", swap=True)
    __truediv__, __rtruediv__ = _operator("DIV"), _operator("DIV", swap=True)
    __floordiv__, __rfloordiv__ = _operator("FLOOR_DIV"), _operator("FLOOR_DIV", swap=True)
    __lt__, __gt__ = _operator("LESS"), _operator("GREATER")
    __and__, __or__, __xor__ = _operator("AND"), _operator("OR"), _operator("XOR")


Operand: TypeAlias = Value | Array | Dim | float


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: list[int], rank: int) -> list[int]:
    result = [normalize_axis(axis, rank) for axis in axes]
    if len(set(result)) != len(result):
        raise Invalid(f"axes {axes} name an axis twice")
    return result
