"""Converts ONNX models to TensorRT engines layer by layer, and checks them against onnxruntime."""

import importlib
import logging
import os
import sys
from typing import TYPE_CHECKING, Any

from onnx2trt_layers.errors import (
    AccuracyError,
    ConversionError,
    EngineError,
    Error,
    Unsupported,
    UsageError,
)
from onnx2trt_layers.version import __version__ as __version__

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy_report import AccuracyReport
    from onnx2trt_layers.api import convert, populate_network, refit, verify
    from onnx2trt_layers.lowering.registry import converter
    from onnx2trt_layers.passes.user_passes import graph_pass
    from onnx2trt_layers.runtime.device_arrays import to_gpu
    from onnx2trt_layers.runtime.engine import Engine, load_engine
    from onnx2trt_layers.runtime.report import Report


logging.getLogger(__name__).addHandler(logging.NullHandler())  # Else warnings would print.
# onnxruntime sends telemetry unless this is set before it starts. One that runs is the user's.
if "onnxruntime" not in sys.modules:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "AccuracyError",
    "AccuracyReport",
    "ConversionError",
    "Engine",
    "EngineError",
    "Error",
    "Report",
    "Unsupported",
    "UsageError",
    "convert",
    "converter",
    "graph_pass",
    "load_engine",
    "populate_network",
    "refit",
    "to_gpu",
    "verify",
]

_HOMES = {
    "AccuracyReport": "accuracy_report",
    "Engine": "runtime.engine",
    "Report": "runtime.report",
    "converter": "lowering.registry",
    "graph_pass": "passes.user_passes",
    "load_engine": "runtime.engine",
    "to_gpu": "runtime.device_arrays",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Loads modules on first use: `--help` answers at once, and running needs no onnx."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
