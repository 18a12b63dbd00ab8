"""Runs a plan on the GPU."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from onnx2trt_layers.engine import cuda
from onnx2trt_layers.engine.profiles import Profile, Range, spell
from onnx2trt_layers.engine.signature import Feeds, Signature
from onnx2trt_layers.engine.tensorrt import describe
from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network import Array, Network, Value, dtypes, log
from onnx2trt_layers.network.builder import trial_plan


class Runner:
    """A loaded plan. Each thread that runs it gets its own context, stream and buffers."""

    def __init__(self, trt: Any, plan: bytes) -> None:
        if reason := cuda.missing_gpu():
            raise EngineError(f"Running an engine needs a GPU, and {reason}.")
        log.take_errors()
        self._runtime = trt.Runtime(log.logger(trt))
        self.engine = self._runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise EngineError(
                f"{describe(trt)} cannot load the engine on this {cuda.device_name()}: "
                f"{log.take_errors()}. A plan loads only in the TensorRT release that built it, "
                "on a GPU that it was built for: convert the model again here."
            )
        self.signature = Signature.of_engine(self.engine)
        self.profile = _read_profile(self.engine, self.signature)
        self._threads = threading.local()

    @property
    def context(self) -> Context:
        if not hasattr(self._threads, "context"):
            self._threads.context = Context(self.engine, self.signature)
        context: Context = self._threads.context
        return context

    def run(self, feeds: Feeds) -> dict[str, Array]:
        tensors = self.signature.to_tensors(feeds)
        self._check_ranges(tensors)
        self.context.bind(tensors)
        self.context.enqueue()
        return self.signature.from_tensors(self.context.fetch())

    def _check_ranges(self, tensors: Mapping[str, Array]) -> None:
        for name, array in tensors.items():
            _check_range(name, "shape", array.shape, self.profile.shapes[name])
            if name in self.profile.values:
                _check_range(name, "values", array.reshape(-1).tolist(), self.profile.values[name])


def _check_range(name: str, what: str, numbers: Any, allowed: Range) -> None:
    if not allowed.holds(numbers):
        span = spell(allowed.min) + (
            "" if allowed.min == allowed.max else f" to {spell(allowed.max)}"
        )
        raise UsageError(
            f"The input '{name}' has the {what} {spell(numbers)}, but the engine takes {span}. "
            "For other ranges, convert again with --min-shapes and --max-shapes."
        )


def _read_profile(engine: Any, signature: Signature) -> Profile:
    names = [port.tensor_name for port in signature.inputs]
    return Profile(
        {name: Range(*map(tuple, engine.get_tensor_profile_shape(name, 0))) for name in names},
        {
            name: Range(*map(tuple, engine.get_tensor_profile_values(0, name)))
            for name in names
            if engine.is_shape_inference_io(name)
        },
    )


class Context:
    """An execution context with its stream, and buffers that are reused between calls."""

    def __init__(self, engine: Any, signature: Signature) -> None:
        self._engine, self._signature = engine, signature
        self._context = engine.create_execution_context()
        if self._context is None:
            raise EngineError(f"TensorRT cannot prepare the engine: {log.take_errors()}")
        self.stream = cuda.Stream()
        self._buffers: dict[str, cuda.DeviceBuffer] = {}
        self._on_host: dict[str, Array] = {}
        self._outputs: dict[str, Array] = {}

    def bind(self, tensors: Mapping[str, Array]) -> None:
        """Uploads the inputs, and makes room for the outputs."""
        context = self._context
        log.take_errors()
        for name, array in tensors.items():
            array = np.require(array, requirements="C")
            context.set_input_shape(name, array.shape)
            if address := self._place(name, array):
                self.stream.copy(address, array.ctypes.data, array.nbytes)
        context.infer_shapes()
        if log.has_errors():
            raise UsageError(f"The engine does not accept these inputs: {log.take_errors()}")
        for port in self._signature.outputs:
            name = port.tensor_name
            shape = tuple(context.get_tensor_shape(name))
            if min(shape, default=0) < 0:
                raise EngineError(f"The size of '{name}' depends on data, which is not supported.")
            self._outputs[name] = np.empty(shape, dtypes.boundary(port.dtype))
            self._place(name, self._outputs[name])

    def _place(self, name: str, array: Array) -> int | None:
        """Gives a tensor its memory. Returns the device address, or None if it is on the host."""
        if self._engine.get_tensor_location(name).name == "HOST":
            self._on_host[name] = array
            self._context.set_tensor_address(name, array.ctypes.data)
            return None
        if name not in self._buffers or self._buffers[name].size < array.nbytes:
            self._buffers[name] = cuda.DeviceBuffer(array.nbytes)
            self._context.set_tensor_address(name, self._buffers[name].address)
        return self._buffers[name].address

    @property
    def capturable(self) -> bool:
        """Whether runs at the bound shapes can be recorded as a CUDA graph."""
        ask = getattr(self._context, "is_stream_capturable", None)
        return ask is None or bool(ask(self.stream.handle))

    def enqueue(self) -> None:
        if not self._context.execute_async_v3(self.stream.handle):
            raise EngineError(f"The engine failed to run: {log.take_errors()}")

    def fetch(self) -> dict[str, Array]:
        outputs, self._outputs = self._outputs, {}
        for name, array in outputs.items():
            if name in self._buffers:
                self.stream.copy(array.ctypes.data, self._buffers[name].address, array.nbytes)
        self.stream.synchronize()
        return outputs


def _negate(net: Network) -> Value:
    return -net.add_input("x", dtypes.FLOAT32, [1])


@cache
def unusable_gpu(trt: Any) -> str | None:
    """Why this TensorRT cannot run engines here, or None if it can.

    A trivial engine tells a GPU that TensorRT refuses apart from a fault in the user's engine.
    """
    if reason := cuda.missing_gpu():
        return reason
    try:
        Runner(trt, trial_plan(trt, _negate) or b"").run([[1.0]])
    except EngineError as error:
        return f"{describe(trt)} does not run on this {cuda.device_name()} ({error})"
    return None
