"""Finds and reads external data, which may come only from folders that the user chose."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import TensorProto

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.network.dtypes import Array

#: Each map holds a file descriptor, and some exporters write a file for each tensor.
_MAX_MAPPED_FILES = 64
_MAX_LINKS = 40


@dataclass(frozen=True)
class Extent:
    """Where a tensor's bytes are. The path holds no links."""

    file: Path
    offset: int
    length: int


class ExternalData:
    def __init__(self, model: Path | None = None, further: Path | None = None) -> None:
        self._further = further
        self._searched = [] if model is None else [link.parent for link in _links_from(model)]
        self._searched += [] if further is None else [further]
        real = [_real(folder) for folder in self._searched]
        self._allowed = real + [blobs for folder in real for blobs in _hub_blobs(folder)]
        self._files: dict[str, Path] = {}
        self._maps: dict[Path, Array] = {}

    def __getstate__(self) -> dict[str, object]:
        """Another process maps the files for itself."""
        return vars(self) | {"_maps": {}}

    def locate(self, tensor: TensorProto, length: int) -> Extent:
        """Checks that the `length` bytes which the tensor's shape needs are there."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"The external data '{location}' of '{tensor.name}'"
        if not isinstance(location, str) or not location or "\0" in location:
            raise ConversionError(f"{subject} has no valid file name. Export the model again.")
        offset, declared = (_count(entries.get(key), key, subject) for key in ("offset", "length"))
        if declared not in (0, length):
            raise ConversionError(
                f"{subject} has {declared} bytes, but the shape {list(tensor.dims)} needs "
                f"{length}. Export the model again."
            )
        if location not in self._files:
            self._files[location] = self._find(location, subject)
        file = self._files[location]
        if offset + length > (size := file.stat().st_size):
            raise ConversionError(
                f"{subject} is too short: {offset + length} bytes are needed, and it has {size}. "
                "It is truncated or a Git LFS pointer: download it again."
            )
        return Extent(file, offset, length)

    def read(self, extent: Extent) -> Array:
        """The bytes, mapped where possible so that large weights are never copied."""
        file, offset, length = extent.file, extent.offset, extent.length
        try:
            if length and file not in self._maps and len(self._maps) < _MAX_MAPPED_FILES:
                self._maps[file] = np.asarray(np.memmap(file, np.uint8, "r"))
            if file in self._maps:
                return self._maps[file][offset : offset + length]
            return np.fromfile(file, np.uint8, length, offset=offset)
        except OSError as error:
            raise ConversionError(
                f"Cannot read the external data '{file}': {error.strerror}."
            ) from None

    def _find(self, location: str, subject: str) -> Path:
        if not self._searched:
            raise ConversionError(
                f"{subject} cannot be found without the model's path. "
                "Pass the path, or name the folder with external_data."
            )
        candidates = [_real(path) for path in self._candidates(location)]
        allowed = [path for path in candidates if any(map(path.is_relative_to, self._allowed))]
        if file := next(filter(os.path.isfile, allowed), None):
            return file
        if candidates[0] not in allowed:
            raise ConversionError(
                f"{subject} leads to '{candidates[0]}', outside the model's folder. "
                "Move it beside the model, or allow its folder with --external-data."
            )
        raise ConversionError(
            f"{subject} is missing. Put it beside the model, or name its folder with "
            "--external-data."
        )

    def _candidates(self, location: str) -> Iterator[Path]:
        for spelling in dict.fromkeys([location, location.replace("\\", "/")]):
            yield from (folder / spelling for folder in self._searched)
        written = PureWindowsPath(location)  # It reads both kinds of path.
        if self._further is not None and written.root:  # A path on the exporter's machine.
            yield self._further / written.name


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _links_from(path: Path) -> Iterator[Path]:
    """The path, and each one that it leads to: the data may lie beside any of them."""
    path = path.absolute()
    for _ in range(_MAX_LINKS):
        yield path
        if not path.is_symlink():
            return
        path = path.parent / path.readlink()


def _hub_blobs(folder: Path) -> list[Path]:
    """A Hugging Face snapshot links to its repository's blobs, or to the cache's shared ones."""
    repositories = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
    caches = [path.parent for path in repositories if "--" in path.name]
    return [owner / "blobs" for owner in repositories + caches]


def _count(text: str | None, key: str, subject: str) -> int:
    try:
        if (number := int(text or 0)) >= 0:
            return number
    except ValueError:
        pass
    raise ConversionError(f"{subject} has the invalid {key} '{text}'. Export the model again.")
