"""Layers from TensorRT's plugin registry."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx2trt_layers.errors import Unsupported
from onnx2trt_layers.network import Array, Network, Value, dtypes
from onnx2trt_layers.target import log
from onnx2trt_layers.target.target import Capability
from onnx2trt_layers.target.tensorrt import register_standard_plugins

_NUMBER_FIELDS = ("FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT16", "INT32", "INT64")


PLUGIN_LAYERS = Capability.of_layer("plugin_v3")


def find_creator(net: Network, name: str, version: str, namespace: str) -> Any:
    """The registered creator, or None."""
    if not net.target.has(PLUGIN_LAYERS):
        return None
    register_standard_plugins(net.trt)
    creator = net.trt.get_plugin_registry().get_creator(name, version, namespace)
    log.take_errors()  # A miss is logged as an error.
    return creator


def plugin(
    net: Network, creator: Any, inputs: Sequence[Value], fields: Mapping[str, Any]
) -> tuple[Value, ...]:
    trt = net.trt
    arrays = field_arrays(creator.field_names, fields)
    collection = trt.PluginFieldCollection(
        [trt.PluginField(name, array, kind) for name, (array, kind) in arrays.items()]
    )
    newer = isinstance(creator, trt.IPluginCreatorV3One)
    phase = [trt.TensorRTPhase.BUILD] if newer else []
    made = creator.create_plugin(creator.name, collection, *phase)
    if made is None:
        raise Unsupported(f"the TensorRT plugin rejects the attributes: {log.take_errors()}")
    net.shared[plugin, id(made)] = made, arrays  # The layer holds no reference to either.
    if newer:
        layer = net.layer("plugin_v3", list(inputs), [], made)
    else:
        layer = net.layer("plugin_v2", list(inputs), made)
    net.note("A TensorRT plugin computes this: register it before loading the engine.")
    tensors = [net.output_of(layer, index) for index in range(layer.num_outputs)]
    return tuple(net.wrap(tensor, dtypes.from_tensorrt(tensor.dtype)) for tensor in tensors)


def field_arrays(
    declared: Iterable[Any], fields: Mapping[str, Any]
) -> dict[str, tuple[Array, Any]]:
    """Each value in the type that its PluginField in `declared` has, with that type."""
    kinds, arrays = {field.name: field.type for field in declared}, {}
    for name, value in fields.items():
        kind = kinds.get(name)
        if kind is not None and kind.name == "CHAR" and isinstance(value, str):
            array = np.frombuffer(value.encode() + b"\0", np.uint8)
        elif kind is not None and kind.name in _NUMBER_FIELDS and _fits(value, kind.name.lower()):
            array = np.array(value, kind.name.lower()).reshape(-1)
        else:
            raise Unsupported(f"the TensorRT plugin has no field that holds the attribute '{name}'")
        arrays[name] = array, kind
    return arrays


def _fits(value: Any, dtype: str) -> bool:
    array = np.asarray(value)
    numeric = array.dtype.kind in "biuf"
    return numeric and (dtype.startswith("float") or np.array_equal(array.astype(dtype), array))
