"""Finds the TensorRT module to use."""

import importlib
import importlib.util
from functools import cache
from typing import Any, TypeAlias

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.target import cuda, log

#: A serialized engine. A fresh one stays in TensorRT's own buffer, as it may be gigabytes.
Plan: TypeAlias = bytes | memoryview

_MODULES = {"rtx": "tensorrt_rtx", "tensorrt": "tensorrt"}
_PACKAGES = {"rtx": "tensorrt-rtx", "tensorrt": "tensorrt"}
TITLES = {"rtx": "TensorRT-RTX", "tensorrt": "TensorRT"}


def load_tensorrt(choice: str = "auto") -> Any:
    """`tensorrt` needs a GPU to build, so "auto" prefers it only where there is one."""
    installed = [name for name, module in _MODULES.items() if importlib.util.find_spec(module)]
    if choice == "auto":
        prefers_tensorrt = "tensorrt" in installed and (
            "rtx" not in installed or cuda.missing_gpu() is None
        )
        choice = "tensorrt" if prefers_tensorrt else "rtx"
    _check_choice(choice)
    if choice == "tensorrt" and choice in installed and (reason := cuda.missing_gpu()):
        raise UsageError(f"The tensorrt package needs a GPU, and {reason}. Use tensorrt-rtx.")
    return _imported(choice)


def tensorrt_for_plan(built_with: str, builder: str, choice: str) -> Any:
    """The one that can load a plan. `built_with` is a choice too, and `builder` its full name."""
    if built_with == "auto":
        return load_tensorrt(choice)
    if choice not in ("auto", built_with):
        _check_choice(choice)
        raise UsageError(f"The plan was built by {builder}, so {TITLES[choice]} cannot load it.")
    try:
        return _imported(built_with)
    except UsageError as error:
        raise UsageError(f"The plan was built by {builder}. {error}") from None


def _check_choice(choice: str) -> None:
    if choice not in _MODULES:
        raise UsageError(f"The TensorRT to use is 'auto', 'rtx' or 'tensorrt', not '{choice}'.")


def _imported(choice: str) -> Any:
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


def is_rtx(trt: Any) -> bool:
    return bool(trt.__name__ == _MODULES["rtx"])


def describe(trt: Any) -> str:
    return f"{TITLES['rtx' if is_rtx(trt) else 'tensorrt']} {trt.__version__}"


@cache
def register_standard_plugins(trt: Any) -> None:
    """A network that names one of them, or a plan that holds one, needs this first."""
    if not is_rtx(trt):
        trt.init_libnvinfer_plugins(log.logger(trt), "")
