"""Hashes values and code by their content."""

import dataclasses
import dis
import hashlib
import inspect
import io
import pickle
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

#: What Python and `dataclasses` keep in a class for themselves. Its other members say the same.
_BOOKKEEPING = ("__dataclass_fields__", "__dataclass_params__", "__firstlineno__", "_abc_impl")
#: Py_TPFLAGS_IMMUTABLETYPE, which no class that is written in Python has.
_COMPILED = 1 << 8
_PACKAGE = "onnx2trt_layers"


class Uncacheable(Exception):
    """Something has no digest, so a stored engine could be stale."""


class Digest:
    """Hashes by content: a function is its code and all that the code can reach by name."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._seen: dict[int, object] = {}

    def _write(self, content: bytes | memoryview) -> None:
        self.hash.update(b"%d:" % len(content))
        self.hash.update(content)

    def add(self, item: Any) -> None:
        self._write(type(item).__name__.encode())
        if type(item) is not np.ndarray and type(item).__module__ != "builtins":
            self.add(type(item))  # A tuple or a number may have methods too.
            if isinstance(item, tuple | list | set | Mapping | str | int | float):
                own = {} if isinstance(item, Enum) else dict(getattr(item, "__dict__", {}))
                self.add([own, getattr(item, "default_factory", None)])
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
        if origin := typing.get_origin(item):
            return [origin, typing.get_args(item)]
        if type(item).__module__.startswith("typing"):
            return [repr(item)]
        if isinstance(item, MethodType):
            return [item.__func__, item.__self__]
        if isinstance(item, staticmethod | classmethod):
            return [item.__func__]
        if isinstance(item, property):
            return [item.fget, item.fset, item.fdel]
        if isinstance(item, cached_property):
            return [item.func]
        if isinstance(item, GetSetDescriptorType | MemberDescriptorType):
            return [item.__name__]
        if dataclasses.is_dataclass(item):
            fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
            is_ours = type(item).__module__.startswith(f"{_PACKAGE}.")  # Ours only cache there.
            return [fields if is_ours else getattr(item, "__dict__", {}) | fields]
        pickler = _Pickler(buffer := io.BytesIO())
        try:
            pickler.dump(item)
        except Exception:  # Pickling runs the object's own code.
            raise Uncacheable(f"a converter uses a {type(item).__name__}") from None
        return [buffer.getvalue(), pickler.code, getattr(item, "__wrapped__", None)]

    def _parts_of_code(self, item: FunctionType | ModuleType | type) -> Sequence[object]:
        home = item.__name__ if isinstance(item, ModuleType) else str(item.__module__)
        top, names = home.partition(".")[0], [home, item.__name__]
        if id(item) in self._seen or top == _PACKAGE or _is_standard(top, item):
            return names
        self._seen[id(item)] = item
        if isinstance(item, FunctionType):
            used = {name: item.__globals__.get(name) for name in _globals(item.__code__)}
            defaults = [item.__defaults__, item.__kwdefaults__, item.__annotations__]
            cells = inspect.getclosurevars(item).nonlocals
            return [*names, item.__code__, used, defaults, vars(item), cells]
        if isinstance(item, type) and item.__flags__ & _COMPILED:
            return names
        if isinstance(item, type):
            members = {name: each for name, each in vars(item).items() if name not in _BOOKKEEPING}
            return [*names, item.__bases__, members]
        package = sys.modules.get(top, item)
        if folders := list(getattr(package, "__path__", ())):
            return [*names, sources_digest(folders)]
        if file := getattr(package, "__file__", None):
            return [*names, Path(file).read_bytes()]
        raise Uncacheable(f"a converter uses the module {home}, which has no file")


class _Pickler(pickle.Pickler):
    """Sets aside the functions and classes inside an object, of which pickle keeps only names."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.code: list[object] = []

    def persistent_id(self, item: object) -> int | None:
        if not isinstance(item, FunctionType | ModuleType | type):
            return None
        self.code.append(item)
        return len(self.code)


def _is_standard(top: str, item: object) -> bool:
    """A plugin's file may have the name of a standard module, as `select.py` has."""
    if top not in sys.stdlib_module_names:
        return False
    space = getattr(sys.modules.get(top), "__dict__", None)
    if isinstance(item, type) and item.__module__ == top and not item.__flags__ & _COMPILED:
        return space is not None and space.get(item.__name__) is item
    return not isinstance(item, FunctionType) or item.__module__ != top or item.__globals__ is space


def _globals(code: CodeType) -> Iterator[str]:
    """The global names that it reads, and the modules that it imports."""
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield step.argval
        elif step.opname == "IMPORT_NAME":
            raise Uncacheable(f"the function {code.co_name} imports as it runs")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals(constant)


def sources_digest(folders: Sequence[str | Path]) -> bytes:
    digest = Digest()
    for folder in map(Path, folders):
        for file in sorted(folder.rglob("*.py")):
            digest.add([file.relative_to(folder).as_posix(), file.read_bytes()])
    return digest.hash.digest()
