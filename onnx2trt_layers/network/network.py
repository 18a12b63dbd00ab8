"""A network and its values, which are what converters pass around."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnx2trt_layers.errors import Invalid, NeedsConstant, Unsupported
from onnx2trt_layers.network import dims, dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.axes import check_shape, normalize_axis
from onnx2trt_layers.network.choices import LAYER, SLOWER, Builder, Form, Pick, pick_form
from onnx2trt_layers.network.definition import Definition
from onnx2trt_layers.network.dims import Dim, Shape, Size, Symbol
from onnx2trt_layers.network.dtypes import Array, DType
from onnx2trt_layers.network.facts import Facts, Requirement
from onnx2trt_layers.network.sizes import MAX_SHAPE_TENSOR_ELEMENTS, ShapeTensors
from onnx2trt_layers.target import log
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import is_rtx

Extent: TypeAlias = tuple[Size, Size]

#: The types that `tensorrt` does not document for a layer, or only for some of its operations.
_WIDENED = {"unary": (dtypes.BFLOAT16,), "padding_nd": (dtypes.BFLOAT16,), "lrn": dtypes.HALVES}


def _operator(op: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        binary = self.net.operators.binary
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
        "net",
        "origin",
        "shape",
        "whole",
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
        #: For floats that are sizes plus a whole number, those elements, in any order.
        self.whole: Array | None = None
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
    def has_tensor(self) -> bool:
        """Whether a layer has needed it."""
        return self._tensor is not None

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
            return self.net.read_as_sizes(self, what)
        return [n if isinstance(n, Dim) else int(n) for n in self.known.flat]

    def is_all(self, number: float) -> bool:
        """Whether this is a constant that holds only `number`."""
        return self.array is not None and bool(np.all(self.array == number))

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value; compare it with None, or read .array")

    def __neg__(self) -> Value:

        return self.net.operators.unary("NEG", self)

    def __invert__(self) -> Value:

        return self.net.operators.unary("NOT", self)

    __add__, __radd__ = _operator("SUM"), _operator("SUM", swap=True)
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", swap=True)
    __mul__, __rmul__ = _operator("PROD"), _operator("PROD", swap=True)
    __truediv__, __rtruediv__ = _operator("DIV"), _operator("DIV", swap=True)
    __floordiv__, __rfloordiv__ = _operator("FLOOR_DIV"), _operator("FLOOR_DIV", swap=True)
    __lt__, __gt__ = _operator("LESS"), _operator("GREATER")
    __and__, __or__, __xor__ = _operator("AND"), _operator("OR"), _operator("XOR")


Operand: TypeAlias = Value | Array | Dim | float


class Operators(NamedTuple):
    """The builders behind `a + b` and `-a`. They are handed in, as `layers/` builds on this."""

    binary: Callable[[str, Operand, Operand], Value]
    unary: Callable[[str, Value], Value]


class Network(Definition):
    """A network that is being filled, in terms of values. `layers/networks.py` makes one."""

    def __init__(
        self, target: Target, definition: Any, attempt: Attempt, operators: Operators
    ) -> None:
        super().__init__(target, definition)
        self.attempt, self.settings, self.operators = attempt, attempt.settings, operators
        self.inputs: dict[str, Value] = {}
        #: The values of the main graph, by their names in the model.
        self.values: dict[str, Value] = {}
        self.facts = Facts()
        self.sizes = ShapeTensors(self)
        #: Things that the user should know, each with the nodes that it applies to.
        self.notes: dict[str, list[str]] = {target.note: []} if target.note else {}
        if not self.settings.builder.tf32 and is_rtx(target.trt):
            self.notes["TensorRT-RTX may multiply FP32 as TF32 even with --no-tf32."] = []
        self.notes |= {text: list(nodes) for text, nodes in attempt.repairs.items()}
        #: Those of the notes that call for no action.
        self.remarks: set[str] = set()
        #: The form that each node with a choice got, in order.
        self.picks: list[Pick] = []
        #: What builders have added and may use again, under keys of their own types.
        self.shared: dict[Hashable, Any] = {}
        self._depth = 0
        #: Inside a branch or a loop body: a bool scalar that is true when the model would run it.
        self.running: Value | None = None

    def choose(self, choice: str, *forms: Form[Builder], tunable: Sequence[str] = ()) -> Builder:
        """Picks a form for the current node. One must always fit, and not be avoided.

        The `tunable` forms differ in nothing but speed.
        """
        forced = self.attempt.forced_form(choice, self.label)
        form, pick = pick_form(choice, self.label, forms, forced)
        self.picks.append(pick)
        if len(fitting := [f.name for f in forms if f.name in tunable and not f.unfit]) > 1:
            self.facts.tunable[choice, self.label] = tuple(fitting)
        return form.builder

    def choose_by_speed(
        self,
        choice: str,
        forms: Mapping[str, Builder],
        fastest: str | None,
        *,
        on_any_gpu: bool = False,
    ) -> Builder | None:
        """Picks among `forms`, which all fit, and TensorRT's own layer, for which it gives None.

        `on_any_gpu` says that the fastest does less work, passes over memory less often or aligns
        channels. Other gains come from the kernels of one TensorRT.
        """
        if not forms:
            return None
        if reason := self.attempt.plain_nodes.get(self.label):
            self.remark(f"A faster form is not used: {reason}.")
            return None
        fastest = self.attempt.typical_forms.get((choice, self.label), fastest)
        applies = on_any_gpu or self.target.times_forms or self.target.is_timed
        best = fastest if fastest in forms and applies else None
        listed: list[Form[Builder | None]] = [Form(LAYER, None, avoided=best and SLOWER)]
        listed += (Form(n, f, avoided=None if n == best else SLOWER) for n, f in forms.items())
        if (builder := self.choose(choice, *listed, tunable=[LAYER, *forms])) is not None:
            self.facts.form_shapes.setdefault(self.label, [])
        return builder

    def may_be_static(self, shape: Sequence[Size]) -> bool:
        """Whether TensorRT may compile for this shape as a fixed one."""
        return self.attempt.has_static_profile or all(isinstance(size, int) for size in shape)

    def add_input(self, name: str, dtype: DType, shape: Sequence[Size]) -> Value:
        check_shape(shape)
        trt_dtype = dtypes.to_tensorrt(self.trt, dtypes.boundary(dtype))
        static = [-1 if isinstance(size, Dim) else size for size in shape]
        tensor = self.definition.add_input(name, trt_dtype, static)
        if tensor is None:
            raise Unsupported(f"TensorRT rejects the input: {log.take_errors()}")
        self.lineages.start(name, frozenset([name]))
        value = self.wrap(tensor, dtype, shape)
        if dtypes.boundary(dtype) != dtypes.carrier(dtype):
            wide = dtypes.to_tensorrt(self.trt, dtypes.carrier(dtype))
            value = self.defer(dtype, shape, lambda: self.add("cast", tensor, wide, dtype=dtype))
        self.inputs[name] = value
        return value

    def add_stand_in(self, dtype: DType, shape: Sequence[Size]) -> Value:
        """Adds an input that the model does not have, to a network that will never run."""
        names = (f"<stand-in {number}>" for number in itertools.count(len(self.inputs)))
        return self.add_input(next(n for n in names if n not in self.inputs), dtype, shape)

    def constant(
        self, elements: ArrayLike | Size | Sequence[Size], dtype: DTypeLike | None = None
    ) -> Value:
        """A value from numbers, `Dim`s, or an array of either."""
        array = np.asarray(elements)
        if array.dtype == object and any(isinstance(item, Dim) for item in array.flat):
            return self._symbolic(array, np.dtype(dtype or np.int64))
        if dtype is not None:
            array = dtypes.convert(array, np.dtype(dtype))
        label = self.label
        return Value(
            self, array.dtype, array.shape, lambda: self.constant_tensor(array, label), known=array
        )

    def _symbolic(self, array: Array, dtype: DType) -> Value:
        def make() -> Value:
            tensor = self.sizes.vector(list(array.flat))
            if array.ndim != 1:
                tensor = self.output_of(self.layer("shuffle", tensor, reshape_dims=array.shape))
            if dtypes.carrier(dtype) != dtypes.INT64:
                target = dtypes.to_tensorrt(self.trt, dtypes.carrier(dtype))
                tensor = self.output_of(self.layer("cast", tensor, target))
            return self.wrap(tensor, dtype)

        value = self.defer(dtype, array.shape, make)
        value.known = array if dtypes.is_integer(dtype) or dtype == dtypes.BOOL else None
        return value

    def defer(
        self, dtype: DType, shape: Sequence[Size], make: Callable[[], Value], origin: object = None
    ) -> Value:
        """A value whose layers are added by `make` when, and only if, something needs them."""
        label = self.label

        def tensor() -> Any:
            with self.labelled(label):
                return make().tensor

        return Value(self, dtype, tuple(shape), tensor, origin=origin)

    def add(
        self, kind: str, *args: Any, dtype: DType, shape: Sequence[Size] | None = None, **rest: Any
    ) -> Value:
        """Adds a layer as `layer` does, and gives its first output."""
        if self.target.documented_types and kind in _WIDENED and args[0].dtype in _WIDENED[kind]:
            x = args[0]
            wide = self.add("cast", x, self.trt.float32, dtype=dtypes.FLOAT32, shape=x.shape)
            kept = dtype if dtype == dtypes.BOOL else dtypes.FLOAT32
            result = self.add(kind, wide, *args[1:], dtype=kept, shape=shape, **rest)
            if kept == dtype:
                return result
            kind, args, rest = "cast", (result, dtypes.to_tensorrt(self.trt, dtype)), {}
        return self.wrap(self.output_of(self.layer(kind, *args, **rest)), dtype, shape)

    def wrap(self, tensor: Any, dtype: DType, shape: Sequence[Size] | None = None) -> Value:
        """The value of a tensor. Without `shape`, nothing is known of its dynamic axes."""
        reported = tuple(tensor.shape)
        sizes: list[Size] = []
        for axis, found in enumerate(reported):
            expected = None if shape is None else shape[axis]
            if found >= 0 and isinstance(expected, int) and found != expected:
                raise Unsupported(f"TensorRT gives the shape {reported} where {shape} is right")
            size = found if found >= 0 else Symbol("?").dim if expected is None else expected
            # A tensor inside a branch or a loop cannot be read from outside it.
            if isinstance(size, Dim) and (expected is None or not self._depth):
                self.sizes.remember_axis(size, tensor, axis)
            sizes.append(size)
        check_shape(sizes)
        self.facts.form_shapes.get(self.label, self.facts.shapes).append(tuple(sizes))
        self.facts.tensor_shapes.setdefault(tensor.name, tuple(sizes))
        return Value(self, dtype, tuple(sizes), lambda: tensor)

    def _operand(self, given: Any) -> Any:
        if isinstance(given, list):
            return list(map(self._operand, given))
        return given.tensor if isinstance(given, Value) else given

    def read_as_sizes(self, value: Value, what: str) -> list[Size]:
        """Symbols for the elements of a small integer tensor."""
        count = value.size
        if isinstance(count, Dim) or count > MAX_SHAPE_TENSOR_ELEMENTS:
            raise NeedsConstant(f"the length of {what} must be fixed and small", value.sources)
        if data := frozenset(name for name in value.sources if not self._can_feed_shapes(name)):
            raise NeedsConstant(f"{what} is computed from data, which an engine cannot do", data)
        self.sizes.inputs_read |= value.sources
        name = next((name for name, fed in self.inputs.items() if fed is value), None)
        symbols = self.sizes.elements(value.tensor, count, name or what)
        if name is not None:
            self.facts.size_inputs[name] = symbols
        return [symbol.dim for symbol in symbols]

    def _can_feed_shapes(self, name: str) -> bool:
        fed = self.inputs.get(name)
        if fed is None or fed.dtype not in (dtypes.INT32, dtypes.INT64) or fed.rank > 1:
            return False
        return isinstance(fed.size, int) and fed.size <= MAX_SHAPE_TENSOR_ELEMENTS

    def require(self, condition: Size, reason: str) -> None:
        """Refuses now if `condition` is 0, or keeps it to choose and check shape ranges with."""
        if condition == 0:
            raise Invalid(reason)
        if isinstance(condition, Dim):
            self.facts.requirements.setdefault(condition, Requirement(self.label, reason))

    def prefer(self, condition: Size, reason: str) -> None:
        """Keeps default shape ranges where `condition` holds: elsewhere a model may fail."""
        self.facts.is_unusual |= condition == 0
        if isinstance(condition, Dim):
            self.facts.requirements.setdefault(
                condition, Requirement(self.label, reason, soft=True)
            )

    def prefer_or(self, condition: Size, reason: str, choice: str, form: str) -> None:
        """As `prefer`. If the user's ranges break it, the node is converted again in `form`."""
        if isinstance(condition, Dim):
            self.prefer(condition, reason)
            self.facts.other_forms[choice, self.label] = condition, form

    def require_at_least(self, size: Size, least: int, reason: str) -> None:
        self.require(dims.at_most(least, size), reason)
        if not self._depth and (single := dims.split_offset(size)):
            atom, offset = single
            atom.low = max(atom.low, least - offset)

    def note(self, text: str) -> None:
        """Tells the user something about the current node, in the report."""
        nodes = self.notes.setdefault(text, [])
        if self.label and self.label not in nodes[-1:]:
            nodes.append(self.label)

    def remark(self, text: str) -> None:
        """Adds a note that calls for no action, which the command prints only with --verbose."""
        self.remarks.add(text)
        self.note(text)

    @contextmanager
    def nested(self, running: Value | None = None) -> Iterator[None]:
        """Marks layers that are inside a conditional branch or a loop body."""
        outer = self.running
        self.running = outer if running is None else running
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            self.running = outer
