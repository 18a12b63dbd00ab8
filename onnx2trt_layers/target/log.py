"""TensorRT's messages: an invalid call tells its cause only to the logger."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_log = logging.getLogger("onnx2trt_layers.tensorrt")
_thread = threading.local()
_stderr_lock = threading.RLock()
_NOISE = re.compile(r"\w+::\w+: Error Code \d+: |(?: In \w+)? at /_src/\S+|\[checkMacros\S*\]?")


@cache
def logger(trt: Any) -> Any:
    """The one logger of a TensorRT module; it lives as long as the process."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            _log.debug("%s", message)
            if severity.name in ("ERROR", "INTERNAL_ERROR"):
                _keep(message)

    return Logger()


def _keep(error: str) -> None:
    _thread.errors = [*getattr(_thread, "errors", [])[:8], error]


@cache
def _recorder(trt: Any) -> Any:
    class Recorder(trt.IErrorRecorder):  # type: ignore[misc]
        def report_error(self, code: Any, message: str) -> bool:
            _log.debug("%s", message)
            _keep(message)
            return False  # Not fatal.

        def num_errors(self) -> int:
            return 0

        def has_overflowed(self) -> bool:
            return False

        def clear(self) -> None:
            pass

    return Recorder()


@contextmanager
def hearing(trt: Any, definition: Any) -> Iterator[None]:
    """Brings here the errors of a network that reports to the user's own logger."""
    theirs, definition.error_recorder = definition.error_recorder, _recorder(trt)
    take_errors()
    try:
        yield
    finally:
        definition.error_recorder = theirs


@contextmanager
def muted_stderr() -> Iterator[None]:
    """For builds that may fail harmlessly: TensorRT prints some failures past its logger."""
    with _stderr_lock, open(os.devnull, "wb") as nowhere:
        original = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


def has_errors() -> bool:
    return bool(getattr(_thread, "errors", None))


def take_errors() -> str:
    """The errors logged on this thread since the last call, tidied for a person."""
    errors, _thread.errors = getattr(_thread, "errors", []), []
    tidy = (" ".join(_NOISE.sub("", error).split())[:600] for error in errors)
    return "; ".join(dict.fromkeys(tidy)) or "no cause was logged"
