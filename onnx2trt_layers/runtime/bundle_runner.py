"""Runs a bundle on the GPU: all of its engines on one stream, reading back only sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network import Array, DType, dtypes
from onnx2trt_layers.runtime.bundle import Bundle, is_bundle
from onnx2trt_layers.runtime.bundle_steps import Compute, Stage, execute, ruler_offsets
from onnx2trt_layers.runtime.device_arrays import (
    Outputs,
    check_output_name,
    copy_into,
    device_view,
    shared_on_host,
    to_host,
)
from onnx2trt_layers.runtime.kernel_cache import default_file
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.signature import (
    Feeds,
    Port,
    Signature,
    by_name,
    seed_array,
    typed_feeds,
    without_seed,
)
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import Plan


class BundleRunner:
    """A loaded bundle. Threads may share it, as they may a `Runner`."""

    def __init__(self, content: Plan, load: Callable[[Plan], Runner]) -> None:
        bundle = Bundle.unpack(content)
        self.inputs, self.outputs, self.steps = bundle.inputs, bundle.outputs, bundle.steps
        self.profile, self.profiles, self._switch = bundle.profile, [bundle.profile], bundle.switch
        self.signature = Signature(*(_ports(side) for side in (self.inputs, self.outputs)))
        #: By position in `steps`.
        self.runners: dict[int, Runner] = {}
        self._sessions: dict[int, Stage] = {}
        offsets = ruler_offsets(self.steps)
        for position, step in enumerate(self.steps):
            if isinstance(step, Compute) and step.kind == "engine":
                self.runners[position] = load(bundle.files[position])
                self.runners[position].ruler_offsets = offsets
            elif isinstance(step, Compute):
                from onnx2trt_layers.runtime.onnxruntime_stage import Session

                self._sessions[position] = Session(bytes(bundle.files[position]))
        if not self.runners:
            raise EngineError("The bundle holds no engine. Convert the model again.")
        self._is_random = any(each.signature.takes_seed for each in self.runners.values())
        self._last = self.runners[max(self.runners)]
        #: The last stage, whose name holds the settings that were asked for.
        self.engine = self._last.engine

    def run(
        self,
        feeds: Any,
        stream: Any = None,
        cuda_graph: bool = False,
        *,
        outputs: Outputs = None,
        seed: Any = None,
    ) -> dict[str, Any]:
        """As `Runner.run`, but each size that is read back waits for the stream."""
        handle = self._last.thread.stream.handle if stream is None else cuda.stream_handle(stream)
        feeds, seed = without_seed(feeds, seed) if self._is_random else (feeds, None)
        given = by_name(feeds, list(self.inputs))
        on_host = {
            n: shared_on_host(n, array)
            for n, array in given.items()
            if device_view(n, array, handle) is None
        }
        typed = typed_feeds(on_host, {name: self.inputs[name] for name in on_host})
        tensors = self._execute(given | typed, handle, cuda_graph, seed)
        for name, array in (outputs or {}).items():
            check_output_name(name, self.outputs)
            tensors[name] = copy_into(name, array, tensors[name], handle)
        if len(on_host) == len(given) and not outputs:
            return {
                n: dtypes.convert(to_host(tensors[n], handle), t) for n, t in self.outputs.items()
            }
        if stream is None:
            cuda.synchronize(handle)
        return {name: tensors[name] for name in self.outputs}

    def keep_kernels(self) -> None:
        for runner in self.runners.values():
            runner.keep_kernels()

    def trace(self, feeds: Feeds, cuda_graph: bool = False) -> dict[str, Array]:
        """Every tensor that a run is fed or passes on, on the host and in the model's type."""
        handle = self._last.thread.stream.handle
        tensors = self._execute(typed_feeds(feeds, self.inputs), handle, cuda_graph)
        arrays = {name: to_host(tensor, handle) for name, tensor in tensors.items()}
        for port in (port for runner in self.runners.values() for port in runner.signature.outputs):
            arrays[port.name] = dtypes.convert(arrays[port.name], port.dtype)
        return arrays

    def _execute(
        self, feeds: Mapping[str, Any], stream: int, cuda_graph: bool, seed: Any = None
    ) -> dict[str, Any]:
        seed = None if seed is None else to_host(seed, stream)
        engines = {
            position: partial(
                runner.run,
                stream=stream,
                cuda_graph=cuda_graph,
                on_gpu=True,
                seed=None if seed is None else seed_array(seed, position),
            )
            for position, runner in self.runners.items()
        }
        fetch = partial(to_host, stream=stream)
        stages: dict[int, Stage] = {**self._sessions, **engines}
        return execute(self.steps, stages, feeds, fetch, self.branch(feeds, stream))

    def branch(self, feeds: Mapping[str, Any], stream: int) -> bool | None:
        if self._switch is None:
            return None
        if (flag := to_host(feeds[self._switch], stream)).size != 1:
            raise UsageError(f"The input '{self._switch}' must hold one element.")
        return bool(flag.item())


def _ports(types: Mapping[str, DType]) -> tuple[Port, ...]:
    return tuple(Port(name, name, dtype, ()) for name, dtype in types.items())


def each_engine(runner: Runner | BundleRunner, feeds: Feeds) -> list[tuple[Runner, Feeds]]:
    """The engines that a run goes through, each with the inputs that it then gets."""
    if isinstance(runner, Runner):
        return [(runner, feeds)]
    tensors = runner.trace(feeds)
    branch = runner.branch(tensors, 0)
    return [
        (engine, {port.name: tensors[port.name] for port in engine.signature.inputs})
        for position, engine in runner.runners.items()
        if getattr(runner.steps[position], "when", None) == branch
        and any(tensors[port.name].size for port in engine.signature.outputs)
    ]


def open_runner(
    trt: Any, content: Plan, kernels: Path | None = None, runner_type: type[Runner] = Runner
) -> Runner | BundleRunner:
    """With the kernels in that file, or else those of the user's cache."""

    def load(plan: Plan) -> Runner:
        return runner_type(trt, plan, kernels or default_file(trt, plan))

    return BundleRunner(content, load) if is_bundle(content) else load(content)
