"""The standard ONNX backend. Device "CUDA" runs an engine, and "CPU" replays the network."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnx2trt_layers.compiler.lowered import lower_and_build
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.errors import ConversionError, EngineError, Error, UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.loading import ModelSource
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.replay import ReplayError
from onnx2trt_layers.runtime.bundle_runner import open_runner
from onnx2trt_layers.runtime.bundle_steps import OutOfBounds
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.runtime.signature import Feeds, by_name, typed_feeds
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import load_tensorrt

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEPT_CONVERSIONS = 8
_ON_GPU = {"CPU": False, "CUDA": True, "CUDA:0": True}


class _Prepared(base.BackendRep):
    """Converts for the shapes that it is given, and builds in the inputs that must be constant."""

    def __init__(self, model: Model, on_gpu: bool, target: Target) -> None:
        self._model, self._on_gpu, self._target = model, on_gpu, target
        self._built_in: frozenset[str] = frozenset()
        self._conversions: dict[object, Callable[[Feeds], dict[str, Array]]] = {}
        self._size_inputs: set[str] = set()
        self._lock = threading.Lock()
        self._outputs = base.namedtupledict("Outputs", [out.name for out in model.graph.outputs])

    def run(self, inputs: Feeds, **kwargs: Any) -> tuple[Array, ...]:
        graph = self._model.graph
        types = {
            declared.name: declared.dtype for declared in graph.inputs if declared.dtype is not None
        }
        if len(types) < len(graph.inputs):
            raise ConversionError("An engine takes only tensors, and the model has other inputs.")
        feeds = typed_feeds(inputs, types)
        with self._lock:
            run = self._conversions.get(self._key(feeds)) or self._convert(feeds)
            fed = {name: array for name, array in feeds.items() if name not in self._built_in}
        try:
            results = run(fed)
        except OutOfBounds:  # A new conversion covers these inputs.
            with self._lock:
                run = self._convert(feeds)
            results = run(fed)
        except ReplayError as error:
            raise UsageError(f"The model fails on these inputs, at {error}") from None
        outputs: tuple[Array, ...] = self._outputs(*(results[out.name] for out in graph.outputs))
        return outputs

    def _key(self, feeds: Mapping[str, Array]) -> object:
        decisive = self._built_in | self._size_inputs
        return tuple(
            (a.shape, a.tobytes() if name in decisive else None) for name, a in feeds.items()
        )

    def _convert(self, feeds: Mapping[str, Array]) -> Callable[[Feeds], dict[str, Array]]:
        while True:
            constants = {name: feeds[name].copy() for name in self._built_in}
            shapes = {name: array.shape for name, array in feeds.items() if name not in constants}
            try:
                request = ShapeRequest.of(shapes)
                lower = partial(
                    lower_in_stages,
                    self._target,
                    self._model,
                    request,
                    [feeds],
                    constants=constants,
                )
                lowered, plan = (
                    lower_and_build(lower, Attempt()) if self._on_gpu else (lower(), None)
                )
                break
            except Refused as refused:
                needed = refused.needed_constants & feeds.keys()
                if needed <= self._built_in:
                    raise
                self._built_in |= needed
        self._size_inputs.update(lowered.profile.values.keys() & feeds.keys())
        run = lowered.replay if plan is None else open_runner(self._target.trt, plan).run
        if len(self._conversions) >= _KEPT_CONVERSIONS:
            del self._conversions[next(iter(self._conversions))]
        self._conversions[self._key(feeds)] = run
        return run


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        """`tensorrt=` chooses the TensorRT module, as in `convert`."""
        if device not in _ON_GPU:
            raise UsageError(f"The device is 'CUDA' or 'CPU', not '{device}'.")
        trt = load_tensorrt(kwargs.get("tensorrt", "auto"))
        if _ON_GPU[device] and (reason := unusable_gpu(trt)):
            raise EngineError(f"The device 'CUDA' cannot be used: {reason}. 'CPU' runs the replay.")
        return _Prepared(load_model(model), _ON_GPU[device], Target(trt))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[dtypes.DType, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        feeds = by_name(inputs, [name for name in node.input if name])
        arrays = {name: np.asarray(value) for name, value in feeds.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape
            )
            for name, a in arrays.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", declared, outputs),
            opset_imports=[onnx.helper.make_opsetid("", opset)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            return device in _ON_GPU and not (_ON_GPU[device] and unusable_gpu(load_tensorrt()))
        except Error:
            return False


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
