"""Stored conversions. An entry is one file that appears whole, so processes need no locks.

It holds a line with the format's version, a line with the SHA-256 of the key and the rest, the
report as a line of JSON, and the plan.
"""

import dataclasses
import hashlib
import json
import logging
import typing
from pathlib import Path
from types import UnionType
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import make_folder, write_atomically
from onnx2trt_layers.runtime.report import Report

_log = logging.getLogger(__name__)
_HEADER = b"onnx2trt-layers cache 1\n"


class Entry:
    def __init__(self, folder: Path, key: str) -> None:
        make_folder(folder)
        self._key, self._path = key, folder / f"{key}.entry"

    def read(self) -> tuple[bytes, Report] | None:
        """The plan and its report. An entry that is damaged in any way is a miss."""
        try:
            with self._path.open("rb") as file:
                header, checksum, report = (file.readline() for _ in range(3))
                plan = file.read()
        except OSError:
            return None
        if header != _HEADER or checksum != self._checksum(report, plan):
            _log.warning("Ignoring the damaged cache entry %s", self._path)
            return None
        return plan, _rebuild(Report, json.loads(report))

    def write(self, plan: bytes, report: Report) -> None:
        """A cache that is full or read-only does not fail the conversion."""
        line = json.dumps(dataclasses.asdict(report)).encode() + b"\n"
        try:
            write_atomically(
                self._path, b"".join([_HEADER, self._checksum(line, plan), line, plan])
            )
        except UsageError as error:
            _log.warning("The engine is not cached. %s", error)

    def _checksum(self, report: bytes, plan: bytes) -> bytes:
        digest = hashlib.sha256(self._key.encode() + report)
        digest.update(plan)
        return digest.hexdigest().encode() + b"\n"


def _rebuild(kind: Any, data: Any) -> Any:
    """The value of the type `kind` that JSON turned into `data`."""
    if not isinstance(data, list | dict):
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (UnionType, typing.Union):
        return _rebuild(arguments[0], data)
    if origin is not None and isinstance(data, dict):
        return {name: _rebuild(arguments[1], item) for name, item in data.items()}
    if origin is not None:
        return tuple(_rebuild(arguments[0], item) for item in data)
    hints = typing.get_type_hints(kind)
    members = data.items() if isinstance(data, dict) else zip(hints, data, strict=True)
    return kind(**{name: _rebuild(hints[name], item) for name, item in members})
