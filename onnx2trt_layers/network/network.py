"""The wrapper through which every layer is added."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.limits import MAX_ELEMENTS, MAX_RANK
from onnx2trt_layers.network import dims, dtypes, log
from onnx2trt_layers.network.dims import Dim, Size, Symbol
from onnx2trt_layers.network.dtypes import Array, DType
from onnx2trt_layers.network.facts import Facts, Requirement
from onnx2trt_layers.network.lineage import Lineages
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.network.sizes import Sizes
from onnx2trt_layers.network.values import Value
from onnx2trt_layers.network.weights import WeightStore

#: Layers keep the end of a longer node name.
LONGEST_LABEL = 200


class Network:
    """Labels layers, keeps their weights alive, and checks each one as it is added."""

    def __init__(self, trt: Any, definition: Any, settings: Settings | None = None) -> None:
        #: The TensorRT module and its INetworkDefinition.
        self.trt, self.definition = trt, definition
        self.settings = settings or Settings()
        #: The name of the node being converted; layers carry it as their metadata.
        self.label = ""
        self.inputs: dict[str, Value] = {}
        self.facts = Facts()
        self.sizes = Sizes(self)
        self.weights = WeightStore(trt)
        #: Things that the user should know, each with the nodes that it applies to.
        self.notes: dict[str, list[str]] = {}
        #: What builders have added and may use again, under keys of their own types.
        self.shared: dict[Hashable, Any] = {}
        self._constants: dict[Hashable, Any] = {}
        self.lineages = Lineages()
        self._depth = 0
        #: Inside a branch or a loop body: a bool scalar that is true when the model would run it.
        self.running: Value | None = None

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
            self, array.dtype, array.shape, lambda: self._constant(array, label), known=array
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

    def _constant(self, array: Array, label: str) -> Any:
        check_shape(array.shape)
        key = self.weights.identity(array)
        if key not in self._constants:
            with self.labelled(self.label or label):
                self._constants[key] = self._add_constant(array)
        return self._constants[key]

    def _add_constant(self, array: Array) -> Any:
        if array.size > 1024 and 0 in array.strides:  # A broadcast view: store it once.
            core = array[tuple(slice(None if step else 1) for step in array.strides)]
            if core.size < array.size:
                steps = [min(abs(step), 1) for step in array.strides]
                start = [0] * array.ndim
                layer = self.layer("slice", self.constant(core), start, array.shape, steps)
                return self.output_of(layer)
        return self.stored_constant(dtypes.convert(array, dtypes.carrier(array.dtype)))

    def stored_constant(self, array: Array) -> Any:
        """The tensor of a constant layer that stores `array` in its own type."""
        layer = self.layer("constant", array.shape, self.weights.hold(array))
        self.weights.record(layer, "weights", array)
        return self.output_of(layer)

    def defer(
        self, dtype: DType, shape: Sequence[Size], make: Callable[[], Value], origin: object = None
    ) -> Value:
        """A value whose layers are added by `make` when, and only if, something needs them."""
        label = self.label

        def tensor() -> Any:
            with self.labelled(label):
                return make().tensor

        return Value(self, dtype, tuple(shape), tensor, origin=origin)

    def layer(
        self, kind: str, *args: Any, inputs: Mapping[int, Any] | None = None, **attributes: Any
    ) -> Any:
        """Calls `add_<kind>`, then sets further inputs and attributes. Values become tensors."""
        args = tuple(_tensors(arg) for arg in args)
        extra = {index: _tensors(value) for index, value in (inputs or {}).items()}
        layer = self.adopt(getattr(self.definition, f"add_{kind}")(*args))
        for name, attribute in attributes.items():
            setattr(layer, name, attribute)
        for index, tensor in extra.items():
            layer.set_input(index, tensor)
        if log.has_errors():  # A rejected attribute would keep its default without a word.
            raise Unsupported(f"TensorRT rejects the layer: {log.take_errors()}")
        return layer

    def adopt(self, layer: Any) -> Any:
        """Names a layer that was just made, also by a loop or a conditional."""
        if layer is None:
            raise Unsupported(f"TensorRT rejects the layer: {log.take_errors()}")
        kind = self.trt.ILayer.type.fget(layer).name.lower()
        layer.name = f"{self.label[-LONGEST_LABEL:]} [{kind} {self.definition.num_layers}]"
        layer.metadata = self.label[-LONGEST_LABEL:]
        return layer

    def output_of(self, layer: Any, index: int = 0) -> Any:
        """A layer's output tensor, once TensorRT has accepted the layer."""
        tensor = layer.get_output(index)
        try:
            len(tensor.shape)
        except (RuntimeError, ValueError):
            raise Unsupported(f"TensorRT rejects the layer: {log.take_errors()}") from None
        fed = [t.name for t in map(layer.get_input, range(layer.num_inputs)) if t is not None]
        self.lineages.extend(tensor.name, self.trt.ILayer.type.fget(layer).name, fed)
        return tensor

    def add(
        self, kind: str, *args: Any, dtype: DType, shape: Sequence[Size] | None = None, **rest: Any
    ) -> Value:
        """Adds a layer as `layer` does, and gives its first output."""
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
        self.facts.shapes.append(tuple(sizes))
        return Value(self, dtype, tuple(sizes), lambda: tensor)

    def sources(self, tensor: Any) -> frozenset[str]:
        return self.lineages[tensor.name].sources

    def set_sources(self, tensor: Any, names: frozenset[str]) -> None:
        self.lineages.start(tensor.name, names)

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

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        outer, self.label = self.label, label
        try:
            yield
        finally:
            self.label = outer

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


def _tensors(arg: Any) -> Any:
    if isinstance(arg, list):
        return [_tensors(item) for item in arg]
    return arg.tensor if isinstance(arg, Value) else arg


def check_shape(shape: Sequence[Size]) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(
            f"a tensor has rank {len(shape)}, and TensorRT's limit is {MAX_RANK}",
            hint="Only reshapes and transposes may see higher ranks: merge axes first",
        )
    check_volume(shape)


def check_volume(shape: Sequence[Size]) -> None:
    volume = dims.product(size for size in shape if isinstance(size, int))
    if isinstance(volume, int) and volume > MAX_ELEMENTS:
        raise Unsupported(
            f"a tensor of shape {list(shape)} is too large: the limit is {MAX_ELEMENTS} elements",
            hint="Use smaller shapes",
        )
