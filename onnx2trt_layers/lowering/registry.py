"""Which converter serves an operator."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeVar

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.lowering.arguments import Parameters

Function = TypeVar("Function", bound=Callable[..., Any])

#: TensorRT finds a plugin by its name alone, so exporters put its node in a domain of their choice.
ANY_DOMAIN = "*"

_BUILT_IN_PACKAGE = "onnx2trt_layers.converters"
_MARK = "_onnx2trt_converters"


@dataclass(frozen=True)
class Converter:
    domain: str
    op: str
    since: int
    function: Callable[..., Any]
    #: If the operator is a TensorRT plugin, the versions of it that the function serves.
    plugin_versions: tuple[str, ...] = ()

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function, self.plugin_versions)

    @property
    def name(self) -> str:
        return f"{self.function.__module__}.{self.function.__name__}"

    @property
    def is_built_in(self) -> bool:
        return self.name.startswith(f"{_BUILT_IN_PACKAGE}.")


class Registry:
    def __init__(self, functions: Iterable[Callable[..., Any]] = ()) -> None:
        self._converters: dict[tuple[str, str], dict[int, Converter]] = {}
        for function in functions:
            for entry in marks(function):
                self.add(entry)

    def add(self, entry: Converter) -> None:
        versions = self._converters.setdefault((entry.domain, entry.op), {})
        if (other := versions.setdefault(entry.since, entry)) != entry:
            raise UsageError(
                f"Both {other.name} and {entry.name} convert {entry.op}. Use only one of them."
            )

    def find(self, domain: str, op: str, opset: int) -> Converter | None:
        versions = self._converters.get((domain, op)) or self._converters.get((ANY_DOMAIN, op), {})
        since = max((version for version in versions if version <= opset), default=None)
        return None if since is None else versions[since]

    def __iter__(self) -> Iterator[Converter]:
        return (entry for versions in self._converters.values() for entry in versions.values())


_built_in = Registry()
_stand_ins: dict[Callable[..., Any], Callable[..., Any]] = {}


def converter(*ops: str, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """Marks a function as the converter of `ops`, from opset `since` on.

    It takes the `Network`, then the node's inputs, then its attributes as keyword-only
    parameters, and returns a `Value` for each output. Marking changes no conversion: pass the
    function or its module in `converters=`, or its file with `--plugin`.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise UsageError('Name the operator, as in @converter("Relu").')
    return _marker(ops, "" if domain == "ai.onnx" else domain, since)


def plugin_converter(
    *ops: str, versions: tuple[str, ...] = ("1",)
) -> Callable[[Function], Function]:
    """As `converter`, for the node of a TensorRT plugin, in any domain and opset.

    The function does not take `plugin_version` and `plugin_namespace`.
    """
    return _marker(ops, ANY_DOMAIN, 0, versions)


def _marker(
    ops: Iterable[str], domain: str, since: int, plugin_versions: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        entries = [Converter(domain, op, since, function, plugin_versions) for op in ops]
        setattr(function, _MARK, (*marks(function), *entries))
        for entry in entries:
            if entry.is_built_in:
                _built_in.add(entry)
        return function

    return mark


def in_place_of(plain: Callable[..., Any]) -> Callable[[Function], Function]:
    """Marks a function that is called with the arguments of a built-in converter, instead of it.

    The converter stays the operator's specification, and need not know the special case.
    """

    def mark(function: Function) -> Function:
        _stand_ins[plain] = function
        return function

    return mark


def stand_in_for(function: Callable[..., Any]) -> Callable[..., Any]:
    return _stand_ins.get(function, function)


def marks(function: Callable[..., Any]) -> tuple[Converter, ...]:
    """What `@converter` said of a function. A wrapper that copied the marks takes them over."""
    return tuple(
        entry if entry.function is function else replace(entry, function=function)
        for entry in getattr(function, _MARK, ())
    )


@cache
def built_in() -> Registry:
    package = importlib.import_module(_BUILT_IN_PACKAGE)
    for module in pkgutil.walk_packages(package.__path__, f"{_BUILT_IN_PACKAGE}."):
        importlib.import_module(module.name)
    return _built_in
