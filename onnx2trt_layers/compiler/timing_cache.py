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

_MAGIC_BYTES = 4


def timing_cache_file(target: Target, given: Path | None) -> Path | None:
    """TensorRT-RTX times nothing as it builds, and with a timing cache it would need a GPU."""
    if hasattr(target.trt, "IRuntimeCache"):
        return None
    return given or kernel_cache.file_for(target.name, ".timings")


@contextmanager
def keeping_timings(config: Any, path: Path | None) -> Iterator[None]:
    """Around a build. Any other file in its place is a miss, and is left as it is."""
    cache = None if path is None else _attached(config, path)
    yield
    if path is not None and cache is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, bytes(cache.serialize()))
        except (OSError, UsageError) as error:
            _log.warning("The timings are not kept. %s", error)


def _attached(config: Any, path: Path) -> Any:
    stored, cache = b"", config.create_timing_cache(b"")
    with suppress(OSError):
        stored = path.read_bytes()
    if stored:  # TensorRT would take any bytes for an empty cache.
        is_cache = stored.startswith(bytes(cache.serialize())[:_MAGIC_BYTES])
        cache = config.create_timing_cache(stored) if is_cache else None
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
        _log.warning("Ignoring '%s', which is no timing cache of this TensorRT and GPU", path)
        cache = None
    log.take_errors()
    return cache
