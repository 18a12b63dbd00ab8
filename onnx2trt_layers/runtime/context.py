"""An execution context, with the buffers and CUDA graphs that it reuses between calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.runtime.device_arrays import BufferPool, DeviceArray, destination
from onnx2trt_layers.target import cuda, log

_ALIGNMENT = 256
_KEPT_GRAPHS = 16


@dataclass(frozen=True)
class _Output:
    name: str
    shape: tuple[int, ...]
    dtype: DType
    size: int
    pool: BufferPool
    #: The input that it overwrites, if it is a cache that is updated in place.
    alias: str | None


def _is_aligned(address: int) -> bool:
    return address != 0 and address % _ALIGNMENT == 0


class Context:
    """Serves one thread and one optimization profile."""

    def __init__(
        self, trt: Any, engine: Any, profile: int, stream: int, kernels: Any, strategy: str
    ) -> None:
        """`strategy` is when TensorRT-RTX makes a shape's own kernels: EAGER, LAZY or NONE."""
        arguments, has_several = [], engine.num_optimization_profiles > 1
        if hasattr(trt, "DynamicShapesKernelSpecializationStrategy"):
            config = engine.create_runtime_config()
            config.dynamic_shapes_kernel_specialization_strategy = getattr(
                trt.DynamicShapesKernelSpecializationStrategy, strategy
            )
            if has_several:  # Else it would get the memory of the largest profile.
                own = trt.ExecutionContextAllocationStrategy.ON_PROFILE_CHANGE
                config.set_execution_context_allocation_strategy(own)
            if kernels is not None:
                config.set_runtime_cache(kernels)
            arguments.append(config)
        log.take_errors()
        self._engine, self._config = engine, (arguments, kernels)  # They must outlive it.
        self.execution = engine.create_execution_context(*arguments)
        if self.execution is None:
            raise EngineError(f"TensorRT cannot prepare the engine: {log.take_errors()}")
        if has_several:
            try:
                self.execution.set_optimization_profile_async(profile, stream)
            except RuntimeError:  # Its kernels are compiled here.
                raise EngineError(
                    f"TensorRT cannot prepare profile {profile} of the engine: {log.take_errors()}"
                ) from None
        names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
        self._on_host = {n for n in names if engine.get_tensor_location(n).name == "HOST"}
        self._pools = {n: BufferPool() for n in names if engine.get_tensor_mode(n).name == "OUTPUT"}
        alias_of = getattr(engine, "get_aliased_input_tensor", lambda name: None)
        self._aliases: dict[str, str] = {n: fed for n in self._pools if (fed := alias_of(n))}
        self._stream = stream
        self._staging: dict[str, cuda.DeviceBuffer] = {}
        self._host_arrays: dict[str, Array] = {}
        self._outputs: list[_Output] = []
        self._gives_nothing = False
        self._addresses: dict[str, int] = {}
        self._bound: dict[str, int] = {}
        self._graphs: dict[tuple[int, ...], cuda.Graph | None] = {}
        self._capture_failed = False
        #: What `configure` was last called for, as the caller describes it.
        self.key: object = None

    def configure(self, key: object, inputs: Mapping[str, Any]) -> None:
        """Sets the shapes, and the values that feed shapes, and works out those of the outputs."""
        self.key = None
        cuda.synchronize(self._stream)  # Shapes must not change under a run.
        self._graphs.clear()
        self._capture_failed = False
        log.take_errors()
        for name, array in inputs.items():
            self.execution.set_input_shape(name, array.shape)
            if name in self._on_host:
                self._keep_on_host(name, np.array(array, order="C"))
        try:
            self.execution.infer_shapes()
            accepted = not log.has_errors()
        except RuntimeError:
            accepted = False
        if not accepted:
            raise UsageError(f"The engine does not accept these inputs: {log.take_errors()}")
        self._outputs = []
        for name, pool in self._pools.items():
            shape = tuple(self.execution.get_tensor_shape(name))
            dtype = dtypes.from_tensorrt(self._engine.get_tensor_dtype(name))
            if min(shape, default=0) < 0:
                raise EngineError(f"The size of '{name}' depends on data, which is not supported.")
            if name in self._on_host:
                self._keep_on_host(name, np.empty(shape, dtype))
            else:
                size = math.prod(shape) * dtype.itemsize
                self._outputs.append(
                    _Output(name, shape, dtype, size, pool, self._aliases.get(name))
                )
        on_device = len(self._outputs) == len(self._pools)
        self._gives_nothing = on_device and not any(output.size for output in self._outputs)
        self.key = key

    def _keep_on_host(self, name: str, array: Array) -> None:
        self._host_arrays[name] = array
        self.execution.set_tensor_address(name, array.ctypes.data)

    def run(
        self,
        inputs: Mapping[str, Any],
        own: Mapping[str, Any],
        targets: Mapping[str, Any],
        stream: int,
        *,
        wait: bool,
        graph: bool,
    ) -> dict[str, Any]:
        """`inputs` are host arrays or device views, of the configured shapes.

        `own` are the caller's GPU arrays behind those views, and `targets` those for outputs.
        """
        if stream != self._stream:  # Runs share the context's scratch memory.
            cuda.order_streams(self._stream, stream)
            self._stream = stream
        addresses = self._addresses
        for name, array in inputs.items():
            if name not in self._on_host:
                addresses[name] = self._place(name, array)
        results: dict[str, Any] = {}
        pending, copies = None if wait else stream, []
        for output in self._outputs:
            name, shape, dtype = output.name, output.shape, output.dtype
            if name in targets:
                results[name] = targets[name]
                wanted = destination(name, targets[name], shape, dtype, stream)
            elif output.alias is not None and output.alias in own:
                results[name], wanted = own[output.alias], int(inputs[output.alias].ptr)
                if pending is not None and isinstance(results[name], DeviceArray):
                    results[name].written_on(stream)
            else:
                buffer = output.pool.take(output.size)
                results[name] = DeviceArray(buffer, output.pool, shape, dtype, pending)
                wanted = buffer.address
            if output.alias is not None:
                addresses[name] = addresses[output.alias]
            else:
                addresses[name] = wanted if _is_aligned(wanted) else self._staged(name, output.size)
            if addresses[name] != wanted:
                copies.append((wanted, addresses[name], output.size))
        for name in self._on_host.intersection(targets):
            raise UsageError(f"The engine computes '{name}' on the host, so it takes no GPU array.")
        if not self._gives_nothing:
            self._replay_graph() if graph else self.enqueue()
        for copy in copies:
            cuda.copy(*copy, stream)
        if wait:
            cuda.synchronize(stream)
        for name in self._on_host.intersection(self._pools):
            results[name] = self._host_arrays[name].copy()
        return results

    def _place(self, name: str, array: Any) -> int:
        """Where the engine reads an input: in place if it can, else from a copy."""
        if isinstance(array, np.ndarray):
            array = np.require(array, requirements="C")
            source: int = array.ctypes.data
        elif _is_aligned(source := int(array.ptr)):
            return source
        size = math.prod(array.shape) * array.dtype.itemsize
        address = self._staged(name, size)
        cuda.copy(address, source, size, self._stream)
        return address

    def _staged(self, name: str, size: int) -> int:
        if name not in self._staging or self._staging[name].size < size:
            self._staging[name] = cuda.DeviceBuffer(size)
        return self._staging[name].address

    def enqueue(self) -> None:
        """Runs again on the last call's stream and buffers."""
        if self._addresses != self._bound:
            for name, address in self._addresses.items():
                self.execution.set_tensor_address(name, address)
            self._bound = dict(self._addresses)
        if not self.execution.execute_async_v3(self._stream):
            raise EngineError(f"The engine failed to run: {log.take_errors()}")

    def _replay_graph(self) -> None:
        """Records a set of addresses when it comes a second time: once may be its only use."""
        key = tuple(self._addresses.values())
        if key not in self._graphs:
            if len(self._graphs) >= _KEPT_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[key] = None
        elif self._graphs[key] is None and not self._capture_failed:
            self._graphs[key] = self.capture(self.enqueue)
        if (graph := self._graphs[key]) is None:
            self.enqueue()
        else:
            graph.launch(self._stream)

    def capture(self, enqueue: Callable[[], None]) -> cuda.Graph | None:
        """A CUDA graph of `enqueue`, or None if this engine or stream cannot be recorded.

        It just tries: TensorRT-RTX 1.6's `is_stream_capturable` says no even where that works.
        """
        if self._stream <= cuda.LEGACY_STREAM:
            return None
        graph = cuda.capture(enqueue, self._stream)
        self._capture_failed = graph is None
        return graph
