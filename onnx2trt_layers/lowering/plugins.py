"""Converters from outside this package: finding them, and telling their faults from ours."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from onnx2trt_layers.errors import Error, UsageError
from onnx2trt_layers.lowering.arguments import Parameters
from onnx2trt_layers.lowering.registry import Converter, Registry, built_in, marks
from onnx2trt_layers.network import Network, Value

ENTRY_POINT_GROUP = "onnx2trt_layers.converters"

#: A function marked with `@converter`, a module that holds some, or the path of such a module.
Plugin: TypeAlias = Callable[..., Any] | ModuleType | str | os.PathLike[str]
Functions: TypeAlias = tuple[Callable[..., Any], ...]


def collect(plugins: Iterable[Plugin] | Plugin) -> Functions:
    """The converters of all `plugins`, checked so that a mistake shows before any work is done."""
    given: Any = plugins
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    functions = tuple(dict.fromkeys(f for plugin in listed for f in _functions_of(plugin)))
    for entry in Registry(functions):
        try:
            Parameters(entry.function)
        except Exception as error:  # Annotations are evaluated, and may raise anything.
            raise UsageError(
                f"The converter {entry.name} has an unusable signature ({error}). It takes the "
                "network, the inputs, and then the attributes as keyword-only parameters."
            ) from error
    return functions


@cache
def installed() -> Functions:
    """The converters that installed packages offer through their entry points."""
    functions: list[Callable[..., Any]] = []
    for point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            functions += collect([point.load()])
        except Exception as error:
            package = point.dist.name if point.dist else point.name
            raise UsageError(
                f"The installed plugin '{point.value}' does not load ({_describe(error)}). "
                f"Repair or uninstall the package {package}."
            ) from error
    return tuple(functions)


def registries(given: Functions = ()) -> list[Registry]:
    """In the order of lookup. The last one is ours."""
    return [Registry(given), Registry(installed()), built_in()]


def call(entry: Converter, net: Network, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls a converter. Where it is not ours, the report says so and its faults are named."""
    if entry.is_built_in:
        return entry.function(net, *args, **keywords)
    subject = f"The converter {entry.name}, at node '{net.label}',"
    try:
        result = entry.function(net, *args, **keywords)
    except Error:
        raise
    except Exception as error:
        place = _place(error, inspect.unwrap(entry.function).__code__.co_filename)
        raise UsageError(f"{subject} fails{place}: {_describe(error)}") from error
    for item in result if isinstance(result, tuple) and result else (result,):
        absent = item is None and isinstance(result, tuple)
        if not absent and not all(
            isinstance(part, Value) for part in (item if isinstance(item, list) else [item])
        ):
            raise UsageError(
                f"{subject} returns {type(item).__name__}. Return a Value, or a tuple of them."
            )
    net.note(f"Converted by {entry.name}.")
    return result


def _functions_of(plugin: object) -> list[Callable[..., Any]]:
    if isinstance(plugin, str | os.PathLike):
        plugin = _run_file(Path(plugin))
    if not isinstance(plugin, ModuleType):
        if not (inspect.isfunction(plugin) and marks(plugin)):
            name = getattr(plugin, "__name__", type(plugin).__name__)
            raise UsageError(f"'{name}' is not a function marked with @converter(\"Operator\").")
        return [plugin]
    found = [item for item in vars(plugin).values() if inspect.isfunction(item) and marks(item)]
    if not found:
        name = getattr(plugin, "__file__", plugin.__name__)
        raise UsageError(f"The plugin '{name}' has no function marked with @converter.")
    return list(found)


def _run_file(path: Path) -> ModuleType:
    """Runs the file afresh, as a module that nothing else can import."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the plugin '{path}': {error.strerror}.") from None
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    try:
        with _listed(module):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        place = _place(error, str(path))
        raise UsageError(f"The plugin '{path}' fails to load{place}: {_describe(error)}") from error
    return module


@contextmanager
def _listed(module: ModuleType) -> Iterator[None]:
    """A dataclass looks its module up while it is defined."""
    added = sys.modules.setdefault(module.__name__, module) is module
    try:
        yield
    finally:
        if added:
            del sys.modules[module.__name__]


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _place(error: BaseException, file: str) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f" in line {frames[-1].lineno} of {Path(file).name}" if frames else ""
