"""Keeps the kernel timings of `tensorrt`'s builder, in TensorRT's own format, as trtexec does."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import write_atomically
from onnx2trt_layers.runtime import kernel_cache
from onnx2trt_layers.target import log
from onnx2trt_layers.target.target import Target

_log = logging.getLogger(__name__)


def timing_cache_file(target: Target, given: Path | None) -> Path | None:
    """TensorRT-RTX times nothing as it builds, and with a timing cache it would need a GPU."""
    if hasattr(target.trt, "IRuntimeCache"):
        return None
    return given or kernel_cache.file_for(target.name, ".timings")


@contextmanager
def keeping_timings(config: Any, path: Path | None) -> Iterator[None]:
    """Around a build. A file that TensorRT does not take is a miss, and is left as it is."""
    stored = b""
    if path is not None:
        with suppress(OSError):
            stored = path.read_bytes()
        cache = config.create_timing_cache(stored)
        if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
            _log.warning("Ignoring '%s', which is no timing cache of this TensorRT and GPU", path)
            path = None
        log.take_errors()
    yield
    if path is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, bytes(config.get_timing_cache().serialize()))
        except (OSError, UsageError) as error:
            _log.warning("The timings are not kept. %s", error)
