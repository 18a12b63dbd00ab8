"""Puts a network's weights into an earlier plan of the same layers.

The new model is converted as the old one was, so its weights are folded and rewritten alike.
"""

import hashlib
import logging
import math
import warnings
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from onnx2trt_layers.compiler.recipe import Recipe
from onnx2trt_layers.errors import BuildFailure
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.graph_digest import graph_digest
from onnx2trt_layers.frontend.metadata import metadata_of
from onnx2trt_layers.frontend.protos import all_graphs, all_nodes
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.network import Network
from onnx2trt_layers.network.definition import LONGEST_LABEL, attribute_of
from onnx2trt_layers.network.weights import may_be_learned
from onnx2trt_layers.runtime.profiles import Profile
from onnx2trt_layers.target import log
from onnx2trt_layers.target.refit_trial import why_not_refittable

_log = logging.getLogger(__name__)

#: Attributes that only describe a layer, or point at its loop or conditional.
_LABELS = {"name", "metadata", "loop", "conditional", "attention"}


class Refit:
    """Constants other than weights stay fixed, so that TensorRT still folds and fuses them."""

    def __init__(self, net: Network, model: Model, profiles: Sequence[Profile]) -> None:
        self._net, self._is_possible = net, not why_not_refittable(net.target, len(profiles))
        self._weights: dict[str, Any] = {}
        builder, single = net.settings.builder, _readers_of_single_weights(model)
        fixed = [profiles, builder.workspace, builder.optimization_level, *_layers(net)]
        # A plan keeps its first metadata. Ultralytics dates each export, which changes no result.
        fixed += sorted(each for each in metadata_of(model).items() if each[0] != "date")
        checksum = 0
        for number, held in enumerate(net.weights.held.values()):
            fixed.append((held.array.dtype, held.array.size))
            content = held.buffer.reshape(-1).view(np.uint8).data
            if may_be_learned(held.array.dtype) and (held.array.size > 1 or held.node in single):
                self._weights[f"weights {number}"] = held.weights
                checksum = zlib.crc32(content, checksum)
            else:
                fixed.append(hashlib.sha256(content).digest())
        #: Of all that goes into a plan, but for the values that a refit replaces.
        self.digest = hashlib.sha256(repr(fixed).encode()).hexdigest()[:32]
        self.recipe = Recipe(
            graph_digest(model),
            self.digest if self._is_possible else None,
            checksum,
            net.target.compute_capabilities,
            tuple(profiles),
            net.attempt,
        )

    def mark(self, config: Any) -> None:
        """Names the weights, and has the builder keep them apart."""
        if not self._is_possible:
            return
        definition = self._net.definition
        config.set_flag(self._net.trt.BuilderFlag.REFIT_INDIVIDUAL)
        for name, weights in self._weights.items():
            is_named = definition.set_weights_name(weights, name)
            if not (is_named and definition.mark_weights_refittable(name)):
                raise BuildFailure(f"TensorRT cannot make weights refittable: {log.take_errors()}")

    def of_earlier_plan(self) -> memoryview | None:
        """A copy of the one with the same digest, if any, with this network's weights."""
        trt, earlier = self._net.trt, self._net.settings.builder.earlier_plans.get(self.digest)
        if earlier is None or not self._is_possible:
            return None
        _log.info("Refitting the engine")
        runtime = trt.Runtime(log.logger(trt))
        if (engine := runtime.deserialize_cuda_engine(earlier)) is not None:
            refitter = trt.Refitter(engine, log.logger(trt))
            if (
                set(refitter.get_all_weights()) == self._weights.keys()  # Else old ones would stay.
                and all(refitter.set_named_weights(*named) for named in self._weights.items())
                and refitter.refit_cuda_engine()
                and (plan := _serialized(trt, engine)) is not None
            ):
                return memoryview(plan).cast("B")
        _log.warning("TensorRT cannot refit the engine (%s), so it is rebuilt.", log.take_errors())
        return None


def _serialized(trt: Any, engine: Any) -> Any:
    config = engine.create_serialization_config()
    if hasattr(trt.SerializationFlag, "INCLUDE_REFIT"):  # So that it can be refitted again.
        config.set_flag(trt.SerializationFlag.INCLUDE_REFIT)
    return engine.serialize_with_config(config)


def _readers_of_single_weights(model: Model) -> set[str]:
    """Such as the bias of a layer with one output. A scalar is taken for part of the graph."""
    proto = model.proto
    stored = [(each.name, each) for graph in all_graphs(proto) for each in graph.initializer]
    constants = [node for node in all_nodes(proto) if node.op_type == "Constant"]
    stored += [(name, item.t) for n in constants for name in n.output for item in n.attribute]
    single = {
        name
        for name, tensor in stored
        if tensor.dims
        and math.prod(tensor.dims) == 1
        and may_be_learned(element_type(tensor.data_type, name))
    }
    return {n.label[-LONGEST_LABEL:] for n in model.all_nodes() if single.intersection(n.inputs)}


def _layers(net: Network) -> Iterator[object]:
    from onnx2trt_layers.replay.structure import Structure  # Few builds need the replay's modules.

    structure = Structure(net.trt, net.definition)
    numbers = {name: number for number, name in enumerate(structure.dtypes)}
    yield list(structure.inputs), [(name, numbers[name]) for name in structure.outputs]
    yield list(structure.dtypes.values()), list(structure.shapes.values())
    for step in structure.steps:
        yield step.kind, [numbers.get(name) for name in step.inputs]
        yield [_attribute(step.layer, name) for name in _attribute_names(step.layer.__class__)]
        if step.kind == "ATTENTION_INPUT":
            yield step.layer.attention.causal_kind
    log.take_errors()  # Of attributes that a layer's inputs have taken the place of.


@cache
def _attribute_names(kind: Any) -> list[str]:
    return [n for n in dir(kind) if n not in _LABELS and isinstance(getattr(kind, n), property)]


def _attribute(layer: Any, name: str) -> object:
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            value = attribute_of(layer, name)
        is_weights = isinstance(value, np.ndarray) or type(value).__name__ == "Weights"
        return value.size if is_weights else repr(value)
    except (RuntimeError, TypeError, ValueError):
        return None
