"""TensorRT's messages: an invalid call tells its cause only to the logger."""

import logging
import re
import threading
from functools import cache
from typing import Any

_log = logging.getLogger("onnx2trt_layers.tensorrt")
_thread = threading.local()
_NOISE = re.compile(r"\w+::\w+: Error Code \d+: |(?: In \w+)? at /_src/\S+|\[checkMacros\S*\]?")


@cache
def logger(trt: Any) -> Any:
    """The one logger of a TensorRT module; it lives as long as the process."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            _log.debug("%s", message)
            if severity.name in ("ERROR", "INTERNAL_ERROR"):
                _thread.errors = [*getattr(_thread, "errors", [])[:8], message]

    return Logger()


def has_errors() -> bool:
    return bool(getattr(_thread, "errors", None))


def take_errors() -> str:
    """The errors logged on this thread since the last call, tidied for a person."""
    errors, _thread.errors = getattr(_thread, "errors", []), []
    tidy = (" ".join(_NOISE.sub("", error).split())[:600] for error in errors)
    return "; ".join(dict.fromkeys(tidy)) or "no cause was logged"
