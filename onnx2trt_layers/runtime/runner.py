"""Runs a plan on the GPU."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.runtime.bundle_steps import empty_axes
from onnx2trt_layers.runtime.context import Context
from onnx2trt_layers.runtime.device_arrays import (
    Outputs,
    check_contiguous,
    check_output_name,
    device_view,
    shared_on_host,
    to_host,
)
from onnx2trt_layers.runtime.kernel_cache import KernelCache
from onnx2trt_layers.runtime.plan_header import builder_of
from onnx2trt_layers.runtime.plan_tag import MEMORY_BY_SHAPE, read_tag
from onnx2trt_layers.runtime.profiles import Profile, Range, holding
from onnx2trt_layers.runtime.signature import (
    SEED,
    Port,
    Signature,
    by_name,
    seed_array,
    typed_feeds,
    without_seed,
)
from onnx2trt_layers.target import cuda, log
from onnx2trt_layers.target.target import Target, trial_plan
from onnx2trt_layers.target.tensorrt import Plan, describe, register_standard_plugins

#: An engine that needs no more bytes of scratch memory for its largest shapes takes them at once.
_LITTLE_MEMORY = 2**21
#: Of those that ran on empty tensors. The one that was made first goes first.
_KEPT_CONTEXTS = 8


class ContextKey(NamedTuple):
    profile: int
    is_eager: bool
    #: The inputs' axes that are empty in all of its runs.
    empty_axes: frozenset[tuple[str, int]] = frozenset()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stream = cuda.Stream()
        self.contexts: dict[ContextKey, Context] = {}
        self.latest: dict[bool, Context] = {}


class Runner:
    """A plan that is loaded on the current GPU, which must be current for its runs too.

    Each thread that runs it gets its own context, stream and buffers.
    """

    #: When a context that is not eager makes kernels for the shapes that it meets.
    _general_strategy = "LAZY"

    def __init__(self, trt: Any, plan: Plan, kernels: Path | None = None) -> None:
        """`kernels` is the file that may hold what TensorRT-RTX compiles for this plan."""
        if reason := cuda.missing_gpu():
            raise EngineError(f"Running an engine needs a GPU, and {reason}.")
        register_standard_plugins(trt)
        log.take_errors()
        self._trt, self._runtime = trt, trt.Runtime(log.logger(trt))
        self.engine = self._runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise EngineError(
                f"{describe(trt)} cannot load the engine on this {cuda.device_name()}: "
                f"{log.take_errors()}. A plan loads only in the release that built it "
                f"({builder_of(plan).name}), on a GPU that it was built for: convert the model "
                "again here."
            )
        self.signature = Signature.of_engine(self.engine)
        self._names = [port.name for port in self.signature.inputs]
        self._tensor_names = {port.name: port.tensor_name for port in self.signature.outputs}
        self.profiles = [
            self._read_profile(i) for i in range(self.engine.num_optimization_profiles)
        ]
        self.profile = self.profiles[0]
        #: In a bundle's stage, the length at which each ruler stands for a size of 0.
        self.ruler_offsets: Mapping[str, int] = {}
        tag = read_tag(self.engine.name)
        is_large = self.engine.device_memory_size_v2 > _LITTLE_MEMORY
        self._by_shape = is_large and bool(tag.get(MEMORY_BY_SHAPE))
        self._device = cuda.current_device()
        self.thread = _PerThread()
        self._kernels, self._keeps_kernels = None, False
        if kernels is not None and hasattr(trt, "IRuntimeCache"):
            self._kernels = KernelCache(self.engine, kernels)

    def keep_kernels(self) -> None:
        """From now on, what is compiled is also written to the file."""
        if self._kernels is not None and not self._keeps_kernels:
            self._keeps_kernels = True
            weakref.finalize(self, self._kernels.save)  # For the kernels of later shapes.
            if self.thread.contexts:
                self._kernels.save()

    def _free_contexts(self, profile: int, *, cuda_graph: bool) -> None:
        for key in [key for key in self.thread.contexts if key[:2] == (profile, cuda_graph)]:
            self.thread.contexts.pop(key).await_runs()
        self.thread.latest.pop(cuda_graph, None)

    def _read_profile(self, index: int) -> Profile:
        engine = self.engine
        return Profile(
            {n: Range(*map(tuple, engine.get_tensor_profile_shape(n, index))) for n in self._names},
            {
                name: Range(*map(tuple, engine.get_tensor_profile_values(index, name)))
                for name in self._names
                if engine.is_shape_inference_io(name)
            },
        )

    def run(
        self,
        feeds: Any,
        stream: Any = None,
        cuda_graph: bool = False,
        *,
        outputs: Outputs = None,
        on_gpu: bool = False,
        profile: int | None = None,
        seed: Any = None,
    ) -> dict[str, Any]:
        """NumPy arrays for host inputs; `DeviceArray`s if one input is on the GPU, or `on_gpu`."""
        thread = self.thread
        handle = thread.stream.handle if stream is None else cuda.stream_handle(stream)
        inputs, own, awaited = {}, {}, set[cuda.Event]()
        if self.signature.takes_seed:
            feeds, seed = without_seed(feeds, seed)
            inputs[SEED] = seed_array(None if seed is None else to_host(seed, handle))
        given = by_name(feeds, self._names)
        key: list[object] = [profile]
        on_gpu = on_gpu or bool(outputs)
        for port in self.signature.inputs:
            name = port.name
            if (view := device_view(name, given[name], handle, awaited)) is None:
                array = shared_on_host(name, given[name])
                array = typed_feeds({name: array}, {name: port.dtype})[name]
                inputs[name] = array = dtypes.convert(array, dtypes.boundary(port.dtype))
                key.append((array.shape, array.tobytes() if name in self.profile.values else None))
            else:
                inputs[name], own[name], on_gpu = view, given[name], True
                key.append((view.shape, view.strides, view.dtype, view.device_id))
        if on_gpu and stream is None:  # Other libraries usually work on the default stream.
            cuda.order_streams(cuda.LEGACY_STREAM, handle)
        context, is_new = thread.latest.get(cuda_graph), False
        if context is None or context.key != key:
            context = self._context_for(inputs, handle, cuda_graph, profile)
            thread.latest[cuda_graph], is_new = context, context.key is None
            if context.key != key and not context.configure(key, inputs):
                self._by_shape = False
                self._free_contexts(context.profile, cuda_graph=cuda_graph)
                context = self._context_for(inputs, handle, cuda_graph, context.profile)
                context.configure(key, inputs)
                thread.latest[cuda_graph] = context
        targets = {}
        for name, array in (outputs or {}).items():
            check_output_name(name, self._tensor_names)
            targets[self._tensor_names[name]] = array
        wait = stream is None or not on_gpu
        results = context.run(inputs, own, targets, handle, wait=wait, graph=cuda_graph)
        if is_new and self._keeps_kernels and self._kernels is not None:
            self._kernels.save()
        if on_gpu:
            return {port.name: results[port.tensor_name] for port in self.signature.outputs}
        return self.signature.from_tensors({n: to_host(a, handle) for n, a in results.items()})

    #: One plan passes no tensors between stages.
    trace = run

    def profiles_for(self, inputs: Mapping[str, Any]) -> list[int]:
        """Those that hold the inputs, the fastest first, and of those the smallest."""
        memory_of = self.engine.get_device_memory_size_for_profile_v2

        def rank(index: int) -> tuple[float, bool, int]:
            profile = self.profiles[index]
            memory = 0 if self._by_shape else memory_of(index)
            return profile.distance(inputs), not profile.is_static, memory

        return sorted(holding(self.profiles, inputs), key=rank)

    def _context_for(
        self, inputs: Mapping[str, Any], stream: int, eager: bool, index: int | None = None
    ) -> Context:
        for port in self.signature.inputs:
            if not isinstance(inputs[port.name], np.ndarray):
                self._check_view(port, inputs[port.name])
        index = self.profiles_for(inputs)[0] if index is None else index
        is_apart = self._by_shape or self.ruler_offsets
        empty = empty_axes(inputs, self.ruler_offsets) if is_apart else frozenset()
        contexts = self.thread.contexts
        if (key := ContextKey(index, eager, empty)) not in contexts:
            while sum(bool(other.empty_axes) for other in contexts) > _KEPT_CONTEXTS:
                contexts.pop(next(other for other in contexts if other.empty_axes)).await_runs()
            self._add_context(key, stream)
        return contexts[key]

    def _add_context(self, key: ContextKey, stream: int) -> None:
        self._add_context_with(key, stream, self._kernels and self._kernels.runtime_cache)

    def _add_context_with(self, key: ContextKey, stream: int, cache: Any) -> None:
        strategy = "EAGER" if key.is_eager else self._general_strategy
        arguments = self._trt, self.engine, key.profile, stream, cache, strategy
        self.thread.contexts[key] = Context(*arguments, by_shape=self._by_shape)

    def _check_view(self, port: Port, view: Any) -> None:
        subject, dtype = f"The input '{port.name}'", dtypes.boundary(port.dtype)
        if port.name in self.profile.values:
            raise UsageError(f"{subject} feeds shapes, so pass it as a NumPy array.")
        if view.dtype != dtype:
            raise UsageError(f"{subject} must be {dtype.name} on the GPU, not {view.dtype}.")
        if view.device_id != self._device:
            raise UsageError(
                f"{subject} is on GPU {view.device_id}, and the engine on GPU {self._device}."
            )
        check_contiguous(port.name, view.shape, view.strides)


def unusable_gpu(trt: Any) -> str | None:
    """Why this TensorRT cannot run engines on the current GPU, or None if it can."""
    return cuda.missing_gpu() or _refusal_of(trt, cuda.current_device())


@cache
def _refusal_of(trt: Any, device: int) -> str | None:
    """A trivial engine tells a GPU that TensorRT refuses from a fault in the user's engine."""
    network = Target(trt).create_network()
    negation = network.add_unary(network.add_input("x", trt.float32, [1]), trt.UnaryOperation.NEG)
    network.mark_output(negation.get_output(0))
    try:
        Runner(trt, trial_plan(network) or b"").run([[1.0]])
    except EngineError:
        return f"{describe(trt)} does not run engines on this {cuda.device_name()}"
    return None
