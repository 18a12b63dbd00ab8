"""Finds the TensorRT module to use."""

import importlib
import importlib.util
from typing import Any, TypeAlias

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.target import cuda

#: A serialized engine. A fresh one stays in TensorRT's own buffer, as it may be gigabytes.
Plan: TypeAlias = bytes | memoryview

_MODULES = {"rtx": "tensorrt_rtx", "tensorrt": "tensorrt"}
_PACKAGES = {"rtx": "tensorrt-rtx", "tensorrt": "tensorrt"}


def load_tensorrt(choice: str = "auto") -> Any:
    """`tensorrt` needs a GPU to build, so "auto" prefers it only where there is one."""
    installed = [name for name, module in _MODULES.items() if importlib.util.find_spec(module)]
    if choice == "auto":
        prefers_tensorrt = "tensorrt" in installed and (
            "rtx" not in installed or cuda.missing_gpu() is None
        )
        choice = "tensorrt" if prefers_tensorrt else "rtx"
    if choice not in _MODULES:
        raise UsageError(f"The TensorRT to use is 'auto', 'rtx' or 'tensorrt', not '{choice}'.")
    if choice == "tensorrt" and choice in installed and (reason := cuda.missing_gpu()):
        raise UsageError(f"The tensorrt package needs a GPU, and {reason}. Use tensorrt-rtx.")
    try:
        return importlib.import_module(_MODULES[choice])
    except (ImportError, OSError) as error:
        package = _PACKAGES[choice]
        raise UsageError(f"Cannot load {package} ({error}). Run: pip install {package}") from None


def module_of(instance: object) -> Any:
    """The TensorRT module that made an object."""
    origin = type(instance).__module__
    if not origin.startswith("tensorrt") or not hasattr(instance, "add_input"):
        raise UsageError(f"Expected a TensorRT INetworkDefinition, not {type(instance).__name__}.")
    return importlib.import_module(_MODULES["rtx" if "tensorrt_rtx" in origin else "tensorrt"])


def describe(trt: Any) -> str:
    return f"{'TensorRT-RTX' if trt.__name__ == _MODULES['rtx'] else 'TensorRT'} {trt.__version__}"
