"""Runs the stage of a bundle that was left to onnxruntime."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from onnx2trt_layers.errors import EngineError
from onnx2trt_layers.network import Array, dtypes


class Session:
    def __init__(self, model: bytes, seconds: float | None = None) -> None:
        """A run that takes longer than `seconds` fails."""
        self._seconds = seconds
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            graph = onnx.ModelProto.FromString(model).graph
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no common base.
            raise EngineError(f"onnxruntime cannot load its stage: {error}") from None
        self._outputs = [info.name for info in graph.output]
        self._types = {
            info.name: np.dtype(helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
            for info in graph.input
        }

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        typed = {name: dtypes.convert(feeds[name], dtype) for name, dtype in self._types.items()}
        if self._seconds is None:
            return self._run(typed)
        options = onnxruntime.RunOptions()
        timer = threading.Timer(self._seconds, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._run(typed, options)
        finally:
            timer.cancel()

    def _run(self, feeds: Mapping[str, Array], options: Any = None) -> dict[str, Any]:
        try:
            return dict(zip(self._outputs, self._session.run(None, feeds, options), strict=True))
        except Exception as error:
            raise EngineError(f"onnxruntime fails in its stage: {error}") from None
