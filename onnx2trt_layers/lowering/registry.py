"""Which converter serves an operator."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from onnx2trt_layers.lowering.arguments import Parameters

Function = TypeVar("Function", bound=Callable[..., Any])

_BUILT_IN_PACKAGE = "onnx2trt_layers.converters"


@dataclass(frozen=True)
class Converter:
    domain: str
    op: str
    since: int
    function: Callable[..., Any]

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function)


class Registry:
    def __init__(self) -> None:
        self._converters: dict[tuple[str, str], dict[int, Converter]] = {}

    def add(self, entry: Converter) -> None:
        self._converters.setdefault((entry.domain, entry.op), {})[entry.since] = entry

    def find(self, domain: str, op: str, opset: int) -> Converter | None:
        versions = self._converters.get((domain, op), {})
        since = max((version for version in versions if version <= opset), default=None)
        return None if since is None else versions[since]

    def __iter__(self) -> Iterator[Converter]:
        return (entry for versions in self._converters.values() for entry in versions.values())


_built_in = Registry()
_users = Registry()


def converter(*ops: str, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """Registers a function as the converter of `ops`, from opset `since` on.

    It takes the `Network`, then the node's inputs, then its attributes as keyword-only
    parameters, and returns a `Value` for each output. Yours take precedence over built-in ones.
    """

    def register(function: Function) -> Function:
        module = getattr(function, "__module__", None) or ""
        registry = _built_in if module.startswith(f"{_BUILT_IN_PACKAGE}.") else _users
        for op in ops:
            registry.add(Converter("" if domain == "ai.onnx" else domain, op, since, function))
        return function

    return register


@cache
def built_in() -> Registry:
    package = importlib.import_module(_BUILT_IN_PACKAGE)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{_BUILT_IN_PACKAGE}.{module.name}")
    return _built_in


def registries() -> list[Registry]:
    """In the order of lookup."""
    return [_users, built_in()]
