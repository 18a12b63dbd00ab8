"""Keeps a command alive when TensorRT, onnxruntime or a plugin crashes the process."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from onnx2trt_layers.cli.debug_files import write_reduced
from onnx2trt_layers.cli.outcome import report_error, showing_progress
from onnx2trt_layers.diagnosis.isolation import Crash, isolated
from onnx2trt_layers.errors import ConversionError, Error

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.options import Options

Result = TypeVar("Result")
Choose = Callable[[], "Options"]

#: The status of a child that printed a traceback.
_UNCAUGHT = 1
_SHOW_CURSOR = "\x1b[?25h\n"
_enabled = False


def enable() -> None:
    """For a process that is only the command: one that has used CUDA must not fork."""
    global _enabled
    _enabled = True


def catching_crashes(
    work: Callable[[], dict[str, Any]], model: Path, options: Choose, reduce: Path | None = None
) -> dict[str, Any]:
    """Gives the JSON fields that `work` on `model` gives, or reports the node that crashed it."""
    if not _enabled:
        return work()
    try:
        return _with_terminal(work)
    except Crash as crash:
        error = ConversionError(f"The process crashed ({crash}).")
        if crash.was_killed:
            error = ConversionError(f"The process was killed ({crash}). Memory may have run out.")
        elif crash.status == _UNCAUGHT:
            error = ConversionError("The conversion stopped at the internal error above.")
        else:
            with suppress(Crash):
                error = _with_terminal(partial(_explain, error, model, options, reduce))
    return {"model": str(model), **report_error(error)}


def in_child(work: Callable[[], Result]) -> Result:
    """May raise `Crash`."""
    return isolated(work) if _enabled else work()


def _with_terminal(work: Callable[[], Result]) -> Result:
    try:
        return isolated(work)
    except (Crash, KeyboardInterrupt):
        if sys.stderr.isatty():  # The child's spinner hid it.
            sys.stderr.write(_SHOW_CURSOR)
        raise


def _explain(
    crashed: ConversionError, model: Path, options: Choose, reduce: Path | None
) -> ConversionError:
    from onnx2trt_layers.diagnosis.build_failures import Bisection

    with suppress(Error), showing_progress():
        bisection = Bisection.in_children(model, options)
        if not bisection.fails_whole():
            return ConversionError(
                f"{crashed} Tried again alone, the model converts and builds: suspect onnxruntime "
                "or the run on the GPU, which `convert --no-verify` leaves out."
            )
        failure = bisection.blame(str(crashed))
        write_reduced(bisection, failure, reduce)
        return failure
    return crashed
