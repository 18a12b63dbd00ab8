"""Keeps the kernels that TensorRT-RTX compiles for an engine, so that its next start is quick.

A file holds a line with the format's version, a line with the SHA-256 of the rest, and TensorRT's
runtime cache. Whatever is wrong with it or with its folder, it is only a miss.
"""

import hashlib
import logging
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import write_atomically
from onnx2trt_layers.target import cuda, log
from onnx2trt_layers.target.tensorrt import Plan, describe

_log = logging.getLogger(__name__)

VARIABLE = "ONNX2TRT_KERNEL_CACHE"
_HEADER = b"onnx2trt-layers kernels 1\n"
_FOLDER_BYTES = 2**30
#: Of each end of a plan. Two plans with one name would only share a file.
_NAMING_BYTES = 2**22


def default_file(trt: Any, plan: Plan) -> Path | None:
    subject = f"{describe(trt)} {len(plan)}"
    return file_for(subject, ".kernels", plan[:_NAMING_BYTES], plan[-_NAMING_BYTES:])


def file_for(subject: str, suffix: str, *contents: Plan) -> Path | None:
    """In the cache's folder, for this GPU. None if the user has turned the cache off."""
    chosen = os.environ.get(VARIABLE)
    if chosen == "off" or cuda.missing_gpu():
        return None
    folder = Path(chosen) if chosen else user_cache_path("onnx2trt-layers", False) / "kernels"
    name = hashlib.sha256(b"".join([f"{subject} {cuda.device_name()}".encode(), *contents]))
    return folder / f"{name.hexdigest()[:32]}{suffix}"


def read(path: Path) -> bytes | None:
    try:
        checksum, _, kernels = path.read_bytes().removeprefix(_HEADER).partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(kernels):
        _log.debug("Ignoring the damaged kernel cache %s", path)
        return None
    with suppress(OSError):
        path.touch()  # The longest unused are removed first.
    return kernels


def write(path: Path, kernels: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, b"".join([_HEADER, _checksum(kernels), b"\n", kernels]))
        _trim(path)
    except (OSError, UsageError) as error:
        _log.debug("The kernels are not kept: %s", error)


def _checksum(kernels: bytes) -> bytes:
    return hashlib.sha256(kernels).hexdigest().encode()


def _trim(newest: Path) -> None:
    files = {path: path.stat() for path in newest.parent.glob("*.kernels")}
    total = sum(status.st_size for status in files.values())
    for path in sorted(files.keys() - {newest}, key=lambda path: files[path].st_mtime):
        if total > _FOLDER_BYTES:
            path.unlink()
            total -= files[path].st_size


class KernelCache:
    """One runtime cache, for all the contexts of an engine."""

    def __init__(self, engine: Any, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._engine, self._config = engine, engine.create_runtime_config()
        self.runtime_cache = self._config.create_runtime_cache()
        stored = read(path)
        # TensorRT refuses one from another GPU, driver or release.
        self._saved = len(stored) if stored and self.runtime_cache.deserialize(stored) else 0
        log.take_errors()

    def empty(self) -> Any:
        """Gives another runtime cache, which is not saved."""
        return self._config.create_runtime_cache()

    def take_over(self, other: Any) -> None:
        """Goes on with a copy that has the `other` cache's kernels too. Contexts may use both."""
        joint = self.empty()
        for kernels in filter(None, (self.runtime_cache.serialize(), other.serialize())):
            joint.deserialize(bytes(kernels))
        log.take_errors()
        self.runtime_cache = joint

    def save(self) -> None:
        """If there are new kernels."""
        with self._lock:
            kernels = self.runtime_cache.serialize()
            if kernels is not None and kernels.nbytes != self._saved:
                self._saved = kernels.nbytes
                write(self._path, bytes(kernels))
