"""Lets commands share whole groups of flags."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Turns each parameter whose type is a dataclass into one flag for each of its fields."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(
            parameter.annotation
        ):
            groups[name] = parameter.annotation
            flat += inspect.signature(parameter.annotation).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def run(**flags: Any) -> Any:
        for name, group in groups.items():
            flags[name] = group(**{f.name: flags.pop(f.name) for f in dataclasses.fields(group)})
        return command(**flags)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    run.__dict__["__signature__"] = signature
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
