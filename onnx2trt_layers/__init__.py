"""Converts ONNX models to TensorRT engines layer by layer, and checks them against onnxruntime."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from onnx2trt_layers.errors import (
    AccuracyError,
    ConversionError,
    EngineError,
    Error,
    Unsupported,
    UsageError,
)

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy.results import AccuracyReport
    from onnx2trt_layers.api import convert, load_engine, populate_network, verify
    from onnx2trt_layers.lowering.registry import converter
    from onnx2trt_layers.report import Report
    from onnx2trt_layers.runnable import Engine

__version__ = "0.1.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())  # Else warnings would print.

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
    "load_engine",
    "populate_network",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Loads the heavy modules on first use, so that `--help` answers at once."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = {"converter": "lowering.registry", "Report": "report"}.get(name, "api")
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
