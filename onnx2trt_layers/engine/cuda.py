"""The few CUDA runtime calls that running an engine needs."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from onnx2trt_layers.errors import EngineError


@cache
def runtime() -> Any:
    from cuda.bindings import runtime

    return runtime


def check(result: tuple[Any, ...]) -> Any:
    """The value of a call's `(status, value)`, or an error."""
    status, *values = result
    if status.value:
        runtime().cudaGetLastError()
        raise EngineError(f"CUDA failed with {status.name}.")
    return values[0] if values else None


@cache
def missing_gpu() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        status, count = runtime().cudaGetDeviceCount()
    except (ImportError, OSError, RuntimeError):
        return "no CUDA driver was found"
    if status.name == "cudaErrorInsufficientDriver":
        return "no driver for CUDA 13 was found"
    return None if count else f"no GPU was found ({status.name})"


def device_name() -> str:
    properties = check(runtime().cudaGetDeviceProperties(check(runtime().cudaGetDevice())))
    return str(properties.name.decode())


class Stream:
    def __init__(self) -> None:
        cudart = runtime()
        self.handle = int(check(cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking)))
        weakref.finalize(self, cudart.cudaStreamDestroy, self.handle)

    def synchronize(self) -> None:
        check(runtime().cudaStreamSynchronize(self.handle))

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            kind = runtime().cudaMemcpyKind.cudaMemcpyDefault
            check(runtime().cudaMemcpyAsync(target, source, size, kind, self.handle))

    def time(self, enqueue: Callable[[], None]) -> float:
        """Milliseconds that the GPU spends on what `enqueue` puts on this stream."""
        cudart = runtime()
        start, end = check(cudart.cudaEventCreate()), check(cudart.cudaEventCreate())
        try:
            check(cudart.cudaEventRecord(start, self.handle))
            enqueue()
            check(cudart.cudaEventRecord(end, self.handle))
            self.synchronize()
            return float(check(cudart.cudaEventElapsedTime(start, end)))
        finally:
            cudart.cudaEventDestroy(start)
            cudart.cudaEventDestroy(end)

    def capture(self, enqueue: Callable[[], None]) -> Graph | None:
        """Records what `enqueue` puts on this stream. None if that cannot be recorded."""
        cudart = runtime()
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        check(cudart.cudaStreamBeginCapture(self.handle, mode))
        try:
            try:
                enqueue()
            finally:
                recording = check(cudart.cudaStreamEndCapture(self.handle))
            return Graph(recording)
        except EngineError:
            return None


class Graph:
    def __init__(self, recording: Any) -> None:
        cudart = runtime()
        try:
            self._handle = check(cudart.cudaGraphInstantiate(recording, 0))
        finally:
            cudart.cudaGraphDestroy(recording)
        weakref.finalize(self, cudart.cudaGraphExecDestroy, self._handle)

    def launch(self, stream: int) -> None:
        check(runtime().cudaGraphLaunch(self._handle, stream))


class DeviceBuffer:
    def __init__(self, size: int) -> None:
        self.size = max(size, 1)  # TensorRT wants an address for an empty tensor too.
        self.address = int(check(runtime().cudaMalloc(self.size)))
        weakref.finalize(self, runtime().cudaFree, self.address)
