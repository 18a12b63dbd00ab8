"""Adds layers to an INetworkDefinition. Everything here works on TensorRT's own tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.axes import check_shape
from onnx2trt_layers.network.dtypes import Array
from onnx2trt_layers.network.lineage import Lineages
from onnx2trt_layers.network.weights import WeightStore
from onnx2trt_layers.target import log
from onnx2trt_layers.target.target import Target

#: Layers keep the end of a longer node name.
LONGEST_LABEL = 200


def inputs_of(layer: Any) -> dict[int, Any]:
    """Gives the tensors that a layer reads, by their places."""
    tensors = enumerate(map(layer.get_input, range(layer.num_inputs)))
    return {index: tensor for index, tensor in tensors if tensor is not None}


def attribute_of(layer: Any, name: str) -> Any:
    """Gives None for sizes that are not set, as TensorRT-RTX does.

    `tensorrt` 10.8 to 11.1 give a `Dims` of length -1, which `len` refuses and `repr` misreads.
    """
    value = getattr(layer, name)
    return None if type(value).__name__ == "Dims" and value.__len__() < 0 else value


class Definition:
    """Labels layers, keeps their weights alive, and checks each one as it is added."""

    def __init__(self, target: Target, definition: Any) -> None:
        self.target = target
        #: The TensorRT module and its INetworkDefinition.
        self.trt, self.definition = target.trt, definition
        #: The name of the node being converted; layers carry it as their metadata.
        self.label = ""
        self.weights = WeightStore(target.trt)
        self.lineages = Lineages()
        #: The layer that writes each tensor, by the tensor's name.
        self.producers: dict[str, Any] = {}
        self._constants: dict[Hashable, Any] = {}

    def added_layers(self) -> list[Any]:
        """Gives those that write a tensor, each once and in the order they were added."""
        return list({layer.name: layer for layer in self.producers.values()}.values())

    def constant_tensor(self, array: Array, label: str = "") -> Any:
        """Equal constants share a layer, which carries `label` if no node is being converted."""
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
                layer = self.layer("slice", self.constant_tensor(core), start, array.shape, steps)
                return self.output_of(layer)
        return self.stored_constant(dtypes.convert(array, dtypes.carrier(array.dtype)))

    def stored_constant(self, array: Array) -> Any:
        """The tensor of a constant layer that stores `array` in its own type."""
        layer = self.layer("constant", array.shape, self.weights.hold(array))
        self.weights.record(layer, "weights", array)
        return self.output_of(layer)

    def layer(
        self, kind: str, *args: Any, inputs: Mapping[int, Any] | None = None, **attributes: Any
    ) -> Any:
        """Calls `add_<kind>`, then sets further inputs and attributes."""
        args = tuple(map(self._operand, args))
        if kind == "cast" and self.target.documented_types:
            args = self._castable(*args), args[1]
        extra = {index: self._operand(given) for index, given in (inputs or {}).items()}
        layer = self.adopt(getattr(self.definition, f"add_{kind}")(*args))
        for name, attribute in attributes.items():
            setattr(layer, name, attribute)
        for index, tensor in extra.items():
            layer.set_input(index, tensor)
        if log.has_errors():  # A rejected attribute would keep its default without a word.
            raise Unsupported(f"TensorRT rejects the layer: {log.take_errors()}")
        return layer

    def _castable(self, tensor: Any, wanted: Any) -> Any:
        """`tensorrt` casts uint8 only to and from floats."""
        ends = {tensor.dtype.name, wanted.name}
        if "UINT8" not in ends or ends & {"FLOAT", "HALF"}:
            return tensor
        return self.output_of(self.layer("cast", tensor, self.trt.float32))

    def attention(self, query: Any, key: Any, value: Any, causal_kind: Any) -> Any:
        """The output of an IAttention, which is no layer itself, but adds two."""
        softmax, first = self.trt.AttentionNormalizationOp.SOFTMAX, self.definition.num_layers
        attention = self.definition.add_attention_v2(query, key, value, softmax, causal_kind)
        if attention is None:
            raise Unsupported(f"TensorRT rejects the attention: {log.take_errors()}")
        attention.decomposable = True
        attention.name = f"{self.label[-LONGEST_LABEL:]} [attention {first}]"
        attention.metadata = self.label[-LONGEST_LABEL:]
        for index in range(first, self.definition.num_layers):
            output = self.output_of(self.adopt(self.definition.get_layer(index)))
        return output

    def adopt(self, layer: Any) -> Any:
        """Names a layer that was just made, also by a loop or a conditional."""
        if layer is None:
            raise Unsupported(f"TensorRT rejects the layer: {log.take_errors()}")
        kind = self.kind_of(layer).lower()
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
        fed = [each.name for each in inputs_of(layer).values()]
        self.lineages.extend(tensor.name, self.kind_of(layer), fed)
        self.producers[tensor.name] = layer
        return tensor

    def kind_of(self, layer: Any) -> str:
        """Names a layer's `trt.LayerType`, which some layers hide behind a `type` of their own."""
        return str(self.trt.ILayer.type.fget(layer).name)

    def sources(self, tensor: Any) -> frozenset[str]:
        return self.lineages[tensor.name].sources

    def set_sources(self, tensor: Any, names: frozenset[str]) -> None:
        self.lineages.start(tensor.name, names)

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        outer, self.label = self.label, label
        try:
            yield
        finally:
            self.label = outer

    def _operand(self, given: Any) -> Any:
        """What TensorRT gets for an argument of `layer`."""
        return given
