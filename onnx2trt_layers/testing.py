"""Regression tests for the models in your own project."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx2trt_layers import files
from onnx2trt_layers.accuracy.inputs.array_files import npz_bytes
from onnx2trt_layers.accuracy.inputs.files import Samples
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.api import convert
from onnx2trt_layers.errors import AccuracyError, ConversionError, UsageError
from onnx2trt_layers.frontend.loading import ModelSource
from onnx2trt_layers.text import printable_message

__all__ = ["assert_matches_onnxruntime"]


def assert_matches_onnxruntime(
    model: ModelSource,
    inputs: Samples | None = None,
    *,
    save_inputs_to: str | os.PathLike[str] | None = None,
    **options: Any,
) -> AccuracyReport:
    """Fails unless the model converts, builds, and is shown to compute what onnxruntime does.

    The network is always simulated on the CPU, and the engine is run too if there is a GPU: the
    report's `device` tells. `options` are those of `convert`. Inputs that fail are written to
    `save_inputs_to`, an .npz file.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    try:
        report = convert(model, inputs=inputs, verify=True, **options).report
    except (AccuracyError, ConversionError) as error:
        failing = error.report.failing_inputs if isinstance(error, AccuracyError) else None
        message = str(error)
        if save_inputs_to is not None and failing is not None:
            place = files.Destination(Path(save_inputs_to), files.SAVED_INPUTS)
            named = (
                inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
            )
            try:
                files.check_destinations([place], list(files.files_named_in(named)))
                files.write_files({place: npz_bytes(failing)})
                message += f"\n  The failing inputs are in {os.fspath(save_inputs_to)}."
            except UsageError as problem:
                message += f"\n  The failing inputs were not saved. {problem}"
        raise AssertionError(printable_message(message)) from None
    assert report is not None
    assert report.accuracy is not None
    if not report.accuracy.passed:
        raise AssertionError(printable_message(report.accuracy.explain()))
    return report.accuracy
