"""Regression tests for the models in your own project."""

import os
from pathlib import Path
from typing import Any

from onnx2trt_layers.accuracy.input_files import Samples, save_inputs
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.api import convert
from onnx2trt_layers.errors import AccuracyError, ConversionError, UsageError
from onnx2trt_layers.files import recording_reads, refuse_to_replace
from onnx2trt_layers.frontend.loading import ModelSource
from onnx2trt_layers.text import printable

__all__ = ["assert_matches_onnxruntime"]


def assert_matches_onnxruntime(
    model: ModelSource,
    inputs: Samples | None = None,
    *,
    save_inputs_to: str | os.PathLike[str] | None = None,
    **options: Any,
) -> AccuracyReport:
    """Fails unless the model converts, builds, and computes what onnxruntime does.

    The network is always replayed on the CPU, and the engine is run too if there is a GPU: the
    report's `device` tells. `options` are those of `convert`. Inputs that fail are written to
    `save_inputs_to`, an .npz file.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    try:
        with recording_reads() as read:
            report = convert(model, inputs=inputs, verify=True, **options).report
    except (AccuracyError, ConversionError) as error:
        failing = error.report.failing_inputs if isinstance(error, AccuracyError) else None
        message = str(error)
        if save_inputs_to is not None and failing is not None:
            try:
                refuse_to_replace([Path(save_inputs_to)], read)
                save_inputs(save_inputs_to, failing)
                message += f"\n  The failing inputs are in {os.fspath(save_inputs_to)}."
            except UsageError as problem:
                message += f"\n  The failing inputs were not saved. {problem}"
        raise AssertionError(printable(message)) from None
    assert report is not None
    assert report.accuracy is not None
    return report.accuracy
