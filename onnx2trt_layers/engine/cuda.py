"""The few CUDA runtime calls that running an engine needs."""

import weakref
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


class DeviceBuffer:
    def __init__(self, size: int) -> None:
        self.size = max(size, 1)  # TensorRT wants an address for an empty tensor too.
        self.address = int(check(runtime().cudaMalloc(self.size)))
        weakref.finalize(self, runtime().cudaFree, self.address)
