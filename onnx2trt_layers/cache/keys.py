"""A digest of everything that an engine and its report depend on."""

import dataclasses
import dis
import hashlib
import inspect
import pickle
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from google.protobuf.message import EncodeError
from onnx import TensorProto

from onnx2trt_layers import __version__, converters
from onnx2trt_layers.engine import cuda
from onnx2trt_layers.engine.tensorrt import describe
from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_tensors
from onnx2trt_layers.frontend.tensors import extent_of
from onnx2trt_layers.lowering.plugins import installed
from onnx2trt_layers.lowering.registry import marks
from onnx2trt_layers.network import Array
from onnx2trt_layers.options import Options

_PACKAGE = "onnx2trt_layers"
#: They fold constants and compute the reference.
_LIBRARIES = ("numpy", "onnx", "onnxruntime", "onnxruntime-gpu")


class Uncacheable(Exception):
    """Something has no digest, so a stored engine could be stale."""


def key_of(trt: Any, model: Model, samples: Sequence[Mapping[str, Array]], options: Options) -> str:
    """The options and the GPU are part of it, so an entry only ever answers for the same check."""
    digest = _Digest()
    gpu = None if cuda.missing_gpu() else (cuda.device_name(), cuda.compute_capability())
    digest.add([_software(), describe(trt), sys.platform, platform.machine(), gpu])
    digest.add(
        dataclasses.replace(options, inputs=None, external_data=None, cache=None, tensorrt="")
    )
    digest.add([samples, installed()])
    try:
        digest.add(model.proto.SerializeToString(deterministic=True))
    except (EncodeError, ValueError):
        raise Uncacheable("the model is too large to serialize") from None
    for tensor in all_tensors(model.proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            try:
                digest.add(model.data.read(extent_of(tensor, model.data)))
            except ConversionError:  # If the model needs it, the conversion says so.
                digest.add(None)
    return digest.hash.hexdigest()


class _Digest:
    """Hashes by content: a function is its code and all that the code can reach by name."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._seen: dict[int, object] = {}

    def _write(self, content: bytes | memoryview) -> None:
        self.hash.update(b"%d:" % len(content))
        self.hash.update(content)

    def add(self, item: Any) -> None:
        self._write(type(item).__name__.encode())
        if item is None or isinstance(item, str | int | float):
            self._write(ascii(item).encode())
        elif isinstance(item, bytes):
            self._write(item)
        elif isinstance(item, np.ndarray) and item.dtype != object:
            self.add([str(item.dtype), item.shape])
            self._write(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
        else:
            parts = self._parts(item)
            self._write(b"%d" % len(parts))
            for part in parts:
                self.add(part)

    def _parts(self, item: Any) -> Sequence[object]:
        if isinstance(item, tuple | list):
            return item
        if isinstance(item, set | frozenset):
            return sorted(item, key=repr)
        if isinstance(item, Mapping):
            return list(item.items())
        if isinstance(item, CodeType):
            return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
        if isinstance(item, FunctionType | ModuleType | type):
            return self._parts_of_code(item)
        if dataclasses.is_dataclass(item):
            return [type(item), *(getattr(item, field.name) for field in dataclasses.fields(item))]
        try:
            return [type(item), pickle.dumps(item), getattr(item, "__wrapped__", None)]
        except Exception:  # Pickling runs the object's own code.
            raise Uncacheable(f"a converter uses a {type(item).__name__}") from None

    def _parts_of_code(self, item: FunctionType | ModuleType | type) -> Sequence[object]:
        home = item.__name__ if isinstance(item, ModuleType) else item.__module__ or ""
        top, names = home.partition(".")[0], [home, item.__name__]
        if id(item) in self._seen or top == _PACKAGE or _is_standard(top, item):
            return names
        self._seen[id(item)] = item
        if isinstance(item, FunctionType):
            used = {name: item.__globals__.get(name) for name in _globals(item.__code__)}
            defaults = [item.__defaults__, item.__kwdefaults__, item.__annotations__]
            cells = inspect.getclosurevars(item).nonlocals
            return [*names, item.__code__, used, defaults, marks(item), cells]
        if isinstance(item, type):
            members = {name: getattr(item, name, None) for name in vars(item) if name[:2] != "__"}
            return [*names, item.__init__, item.__bases__, members]  # type: ignore[misc]
        package = sys.modules.get(top, item)
        if folders := list(getattr(package, "__path__", ())):
            return [*names, _sources(folders)]
        if file := getattr(package, "__file__", None):
            return [*names, Path(file).read_bytes()]
        raise Uncacheable(f"a converter uses the module {home}, which has no file")


def _is_standard(top: str, item: object) -> bool:
    """A plugin's file may have the name of a standard module, as `select.py` has."""
    if top not in sys.stdlib_module_names:
        return False
    space = getattr(sys.modules.get(top), "__dict__", None)
    return not isinstance(item, FunctionType) or item.__module__ != top or item.__globals__ is space


def _globals(code: CodeType) -> Iterator[str]:
    """The global names that it reads, and the modules that it imports."""
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        elif step.opname == "IMPORT_NAME":
            raise Uncacheable(f"the function {code.co_name} imports as it runs")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals(constant)


def _sources(folders: Sequence[str | Path]) -> bytes:
    digest = _Digest()
    for folder in map(Path, folders):
        for file in sorted(folder.rglob("*.py")):
            digest.add([file.relative_to(folder).as_posix(), file.read_bytes()])
    return digest.hash.digest()


@cache
def _software() -> list[object]:
    """A checkout changes without a new version number, so our source counts too."""
    versions = [found.version for name in _LIBRARIES for found in metadata.distributions(name=name)]
    return [__version__, versions, _sources([Path(__file__).parents[1], *converters.__path__])]
