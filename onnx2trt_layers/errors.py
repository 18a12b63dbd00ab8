"""Every error that a user is meant to read. Anything else that escapes is a bug."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.text import printable

#: Counts among the sources of whatever a conditional or a loop computes, which no shape can use.
CONTROL_FLOW = "<control flow>"


class Error(Exception):
    """The base of this package's errors. They pickle, so they can leave a process pool."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor with the message, which is not what most of them take.
        return _restored, (type(self), self.args), vars(self)


def _restored(kind: type[Error], args: tuple[Any, ...]) -> Error:
    error = kind.__new__(kind)
    error.args = args
    return error


class UsageError(Error, ValueError):
    """The call is wrong: a bad option, shape or input array."""


class EngineError(Error):
    """An engine cannot be loaded or run here."""


@dataclass(frozen=True)
class Refusal:
    """Why one node cannot be converted."""

    node: str
    operator: str
    reason: str
    hint: str
    context: str = ""

    def __str__(self) -> str:
        context = f"; {self.context}" if self.context else ""
        place = f"node '{self.node}' ({self.operator}{context})"
        return printable(f"{place}: {self.reason}. {self.hint}.")


class ConversionError(Error):
    """The model cannot be converted. `refusals` lists the nodes at fault, if it is about nodes."""

    def __init__(self, message: str, refusals: Iterable[Refusal] = ()) -> None:
        super().__init__(message)
        self.refusals = tuple(refusals)


class BuildFailure(ConversionError):
    """TensorRT accepted every layer, and then its builder failed or crashed."""

    #: How many of the model's first nodes were found to fail by themselves, if any.
    failing_nodes = 0


class ConverterBug(ConversionError):
    """Our own code failed on a node. `__cause__` is the original exception."""


class AccuracyError(Error):
    """The converted model does not compute what the reference does."""

    def __init__(self, report: AccuracyReport) -> None:
        super().__init__(report.explain())
        self.report = report


class Unsupported(Error):
    """Raised by a converter to refuse its node. The caller adds which node that is."""

    def __init__(self, reason: str, *, hint: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint or "Change the node, or write your own converter and pass it with --plugin"


class Invalid(Unsupported):
    """The node contradicts itself or its inputs, so no runtime could evaluate it."""

    def __init__(
        self, reason: str, *, hint: str = "Check the input shapes, or export the model again"
    ) -> None:
        super().__init__(reason, hint=hint)


class OverLimit(Unsupported):
    """The node asks for more than a limit allows, so it must not be handed to onnxruntime."""


class NeedsConstant(Unsupported):
    """An operand must be known at build time, but depends on the model inputs in `sources`."""

    def __init__(self, reason: str, sources: frozenset[str]) -> None:
        self.sources = sources - {CONTROL_FLOW}
        if self.sources:
            names = ", ".join(f"'{name}'" for name in sorted(self.sources))
            hint = f"It depends on the input {names}: change the model so that it does not"
        elif sources:
            hint = "A loop or a branch computes it: give the loop a small, fixed number of trips"
        else:
            hint = "It depends on dynamic axes: export the model with fixed ones"
        super().__init__(reason, hint=hint)


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def failure_in(source: object, error: BaseException) -> str:
    """Completes "... fails" for a user's function, or the path of their file."""
    code = getattr(inspect.unwrap(source), "__code__", None) if callable(source) else None
    file = str(source) if code is None else code.co_filename
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
    ]
    place = f" in line {frames[-1].lineno} of {Path(file).name}" if frames else ""
    return f"{place}: {describe_error(error)}"
