"""An execution context, with the buffers and CUDA graphs that it reuses between calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
    """Serves one thread and one optimization profile.

    It keeps no stream, as the caller may destroy that once the call has returned.
    """

    def __init__(
        self,
        trt: Any,
        engine: Any,
        profile: int,
        stream: int,
        kernels: Any,
        strategy: str,
        *,
        by_shape: bool,
    ) -> None:
        """`strategy` is when TensorRT-RTX makes a shape's own kernels: EAGER, LAZY or NONE.

        With `by_shape` it takes scratch memory for the shapes that it meets, not for the largest.
        """
        has_several = engine.num_optimization_profiles > 1
        self.profile, self._has_own_scratch = profile, by_shape
        # STATIC takes the memory for the largest shapes of the largest profile.
        managed = "ON_PROFILE_CHANGE" if has_several else "STATIC"
        allocation = "USER_MANAGED" if self._has_own_scratch else managed
        argument = getattr(trt.ExecutionContextAllocationStrategy, allocation)
        if hasattr(trt, "DynamicShapesKernelSpecializationStrategy"):
            config = engine.create_runtime_config()
            config.dynamic_shapes_kernel_specialization_strategy = getattr(
                trt.DynamicShapesKernelSpecializationStrategy, strategy
            )
            config.set_execution_context_allocation_strategy(argument)
            if kernels is not None:
                config.set_runtime_cache(kernels)
            argument = config
        log.take_errors()
        self._engine, self._config = engine, (argument, kernels)  # They must outlive it.
        self.execution = engine.create_execution_context(argument)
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
        #: The end of its last run.
        self._done = cuda.Event().record(stream)
        self._scratch: cuda.DeviceBuffer | None = None
        self._most_scratch: int = engine.get_device_memory_size_for_profile_v2(profile)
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

    def await_runs(self) -> None:
        self._done.synchronize()

    def configure(self, key: object, inputs: Mapping[str, Any]) -> bool:
        """Sets the shapes, and the values that feed shapes, and works out those of the outputs.

        Gives False if that has spoiled a context `by_shape`, which must then not run again.
        """
        self.key = None
        self.await_runs()  # Shapes must not change under a run.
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
        if self._has_own_scratch and not self._gives_nothing and not self._reserve_scratch():
            return False
        self.key = key
        return True

    def _reserve_scratch(self) -> bool:
        """Gives TensorRT the memory for the shapes at hand. It only grows, and in steps."""
        needed = 0
        with suppress(RuntimeError):
            needed = self.execution.update_device_memory_size_for_shapes()
        log.take_errors()
        if not needed:  # From then on, TensorRT-RTX 1.6.1 would give its kernels a null address.
            return False
        if self._scratch is None or self._scratch.size < needed:
            step = 0 if self._scratch is None else self._scratch.size * 3 // 2
            self._scratch = None  # Both may not fit.
            self._scratch = cuda.DeviceBuffer(max(needed, min(step, self._most_scratch)))
        self.execution.set_device_memory(self._scratch.address, self._scratch.size)
        return True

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
        self._done.precede(stream)  # Runs share the context's scratch memory.
        try:
            results = self._submit(inputs, own, targets, stream, graph)
        finally:
            self._done.record(stream)
        if wait:
            cuda.synchronize(stream)
        for result in results.values():
            if isinstance(result, DeviceArray):
                result.written = None if wait else self._done
        for name in self._on_host.intersection(self._pools):
            results[name] = self._host_arrays[name].copy()
        return results

    def _submit(
        self,
        inputs: Mapping[str, Any],
        own: Mapping[str, Any],
        targets: Mapping[str, Any],
        stream: int,
        graph: bool,
    ) -> dict[str, Any]:
        addresses = self._addresses
        for name, array in inputs.items():
            if name not in self._on_host:
                addresses[name] = self._place(name, array, stream)
        results: dict[str, Any] = {}
        copies = []
        for output in self._outputs:
            name, shape, dtype = output.name, output.shape, output.dtype
            if name in targets:
                results[name] = targets[name]
                wanted = destination(name, targets[name], shape, dtype, stream)
            elif output.alias is not None and output.alias in own:
                results[name], wanted = own[output.alias], int(inputs[output.alias].ptr)
            else:
                buffer = output.pool.take(output.size)
                results[name] = DeviceArray(buffer, output.pool, shape, dtype, None)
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
            self._replay_graph(stream) if graph else self.enqueue(stream)
        for copy in copies:
            cuda.copy(*copy, stream)
        return results

    def _place(self, name: str, array: Any, stream: int) -> int:
        """Where the engine reads an input: in place if it can, else from a copy."""
        if isinstance(array, np.ndarray):
            array = np.require(array, requirements="C")
            source: int = array.ctypes.data
        elif _is_aligned(source := int(array.ptr)):
            return source
        size = math.prod(array.shape) * array.dtype.itemsize
        address = self._staged(name, size)
        cuda.copy(address, source, size, stream)
        return address

    def _staged(self, name: str, size: int) -> int:
        if name not in self._staging or self._staging[name].size < size:
            self._staging[name] = cuda.DeviceBuffer(size)
        return self._staging[name].address

    def enqueue(self, stream: int) -> None:
        """Runs again on the last call's buffers."""
        if self._addresses != self._bound:
            for name, address in self._addresses.items():
                self.execution.set_tensor_address(name, address)
            self._bound = dict(self._addresses)
        if not self.execution.execute_async_v3(stream):
            raise EngineError(f"The engine failed to run: {log.take_errors()}")

    def _replay_graph(self, stream: int) -> None:
        """Records a set of addresses when it comes a second time: once may be its only use."""
        key = tuple(self._addresses.values())
        if key not in self._graphs:
            if len(self._graphs) >= _KEPT_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[key] = None
        elif self._graphs[key] is None and not self._capture_failed:
            self._graphs[key] = self.capture(partial(self.enqueue, stream), stream)
        if (graph := self._graphs[key]) is None:
            self.enqueue(stream)
        else:
            graph.launch(stream)

    def capture(self, enqueue: Callable[[], None], stream: int) -> cuda.Graph | None:
        """A CUDA graph of `enqueue`, or None if this engine or stream cannot be recorded.

        It just tries: TensorRT-RTX 1.6's `is_stream_capturable` says no even where that works.
        """
        if stream <= cuda.LEGACY_STREAM:
            return None
        graph = cuda.capture(enqueue, stream)
        self._capture_failed = graph is None
        return graph
