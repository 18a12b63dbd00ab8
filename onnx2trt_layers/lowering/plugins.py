"""Converters and passes from outside this package: finding them, and naming their faults."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from onnx2trt_layers.errors import Error, UsageError, describe_error, failure_in
from onnx2trt_layers.lowering.arguments import Parameters
from onnx2trt_layers.lowering.registry import Converter, Registry, built_in, marks, stand_in_for
from onnx2trt_layers.network import Network, Value
from onnx2trt_layers.passes.user_passes import is_graph_pass

ENTRY_POINT_GROUP = "onnx2trt_layers.converters"

#: A marked function, a module that holds some, or the path of such a module.
Plugin: TypeAlias = Callable[..., Any] | ModuleType | str | os.PathLike[str]
Functions: TypeAlias = tuple[Callable[..., Any], ...]


class Plugins(NamedTuple):
    converters: Functions
    passes: Functions


def collect(plugins: Iterable[Plugin] | Plugin, passes: Iterable[Plugin] | Plugin = ()) -> Plugins:
    """What `plugins` and `passes` hold, checked so that a mistake shows before any work is done.

    A module or file gives its marked functions of both kinds. A function in `passes` needs no mark.
    """
    given, as_passes = _as_list(plugins), _as_list(passes)
    sources = [
        Path(each) if isinstance(each, str | os.PathLike) else each for each in given + as_passes
    ]
    converters: dict[Callable[..., Any], None] = {}
    own_passes: list[Callable[..., Any]] = []
    for index, source in enumerate(sources):
        if index >= len(given) and callable(source) and not marks(source):
            own_passes.append(source)
        elif source not in sources[:index]:
            found = _functions_of(source)
            own_passes += filter(is_graph_pass, found)
            converters |= dict.fromkeys(filter(marks, found))
    for entry in Registry(converters):
        try:
            Parameters(entry.function)
        except Exception as error:  # Annotations are evaluated, and may raise anything.
            raise UsageError(
                f"The converter {entry.name} has an unusable signature ({error}). It takes the "
                "network, the inputs, and then the attributes as keyword-only parameters."
            ) from error
    return Plugins(tuple(converters), tuple(own_passes))


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


@cache
def installed() -> Functions:
    """The converters that installed packages offer through their entry points."""
    functions: list[Callable[..., Any]] = []
    for point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            functions += collect([point.load()]).converters
        except Exception as error:
            package = point.dist.name if point.dist else point.name
            raise UsageError(
                f"The installed plugin '{point.value}' does not load ({describe_error(error)}). "
                f"Repair or uninstall the package {package}."
            ) from error
    return tuple(functions)


def registries(given: Functions = ()) -> list[Registry]:
    """In the order of lookup. The last one is ours."""
    return [Registry(given), Registry(installed()), built_in()]


def call(entry: Converter, net: Network, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls a converter. Where it is not ours, the report says so and its faults are named."""
    if entry.is_built_in:
        return stand_in_for(entry.function)(net, *args, **keywords)
    subject = f"The converter {entry.name}, at node '{net.label}',"
    try:
        result = entry.function(net, *args, **keywords)
    except Error:
        raise
    except Exception as error:
        raise UsageError(f"{subject} fails{failure_in(entry.function, error)}") from error
    for item in result if isinstance(result, tuple) and result else (result,):
        absent = item is None and isinstance(result, tuple)
        if not absent and not all(
            isinstance(part, Value) for part in (item if isinstance(item, list) else [item])
        ):
            raise UsageError(
                f"{subject} returns {type(item).__name__}. Return a Value, or a tuple of them."
            )
    net.remark(f"Converted by {entry.name}.")
    return result


def _functions_of(plugin: object) -> list[Callable[..., Any]]:
    def is_marked(item: Any) -> bool:
        return is_graph_pass(item) or (inspect.isfunction(item) and bool(marks(item)))

    if isinstance(plugin, Path):
        plugin = _run_file(plugin)
    if not isinstance(plugin, ModuleType):
        if not (callable(plugin) and is_marked(plugin)):
            name = getattr(plugin, "__name__", type(plugin).__name__)
            raise UsageError(f"'{name}' is not a function marked with @converter(\"Operator\").")
        return [plugin]
    found = list(filter(is_marked, vars(plugin).values()))
    if not found:
        name = getattr(plugin, "__file__", plugin.__name__)
        raise UsageError(
            f"The plugin '{name}' has no function marked with @converter or @graph_pass."
        )
    return found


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
        raise UsageError(f"The plugin '{path}' fails to load{failure_in(path, error)}") from error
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
