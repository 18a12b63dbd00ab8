"""Matches a node with a converter's signature, which is the converter's specification.

- Positional parameters are inputs. Their annotation says what they receive: `Value` (the
  default), `Sizes`, `Ints`, `Constant`, or `Item` for something that may not be a tensor.
- Keyword-only parameters are attributes, and default to the schema of the model's opset.
- An attribute named like a positional parameter fills it, as old opsets need.
- A keyword-only parameter called `node` receives a `NodeInfo`.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.frontend.graph import Declared
from onnx2trt_layers.lowering.plugin_nodes import plugin_fields
from onnx2trt_layers.lowering.scope import Item
from onnx2trt_layers.network import Array, Network, Size, Value, dtypes

Reader: TypeAlias = Callable[[Value, str], Any]


def _read_ints(value: Value, what: str) -> list[int]:
    if not dtypes.is_integer(value.dtype):
        raise Invalid(f"{what} must hold integers, not {value.dtype.name}")
    return [int(number) for number in value.constant(what).flat]


#: Integers that may be known only at run time.
Sizes: TypeAlias = Annotated[list[Size], Value.sizes]
#: Integers that must be known at build time.
Ints: TypeAlias = Annotated[list[int], _read_ints]
#: An array that must be known at build time.
Constant: TypeAlias = Annotated[Array, Value.constant]


@dataclass(frozen=True)
class NodeInfo:
    op: str
    opset: int
    #: For each output that the node lists, whether it has a name.
    outputs: tuple[bool, ...]
    #: For each output, what the graph declares if it is one of the graph's outputs.
    declared: tuple[Declared | None, ...] = ()

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output]


@dataclass(frozen=True)
class _Input:
    name: str
    default: Any
    read: Reader | None
    any_item: bool

    def receive(self, item: Item) -> Any:
        if self.any_item and (item is not None or self.default is inspect.Parameter.empty):
            return item
        if item is None:
            if self.default is inspect.Parameter.empty:
                raise Invalid(f"the input '{self.name}' is missing")
            return self.default
        if not isinstance(item, Value):
            raise Unsupported(f"the input '{self.name}' must be a tensor, not a sequence")
        return item if self.read is None else self.read(item, f"the input '{self.name}'")


class Parameters:
    def __init__(self, function: Callable[..., Any], plugin_versions: Sequence[str] = ()) -> None:
        self._plugin_versions = plugin_versions
        hints = typing.get_type_hints(function, include_extras=True)
        _, *parameters = inspect.signature(function).parameters.values()
        self._numbers = {name for name, hint in hints.items() if hint in (int, float)}
        self.inputs: list[_Input] = []
        self.more_inputs: _Input | None = None
        #: By name, whether the attribute has a default in the signature.
        self.attributes: dict[str, bool] = {}
        for parameter in parameters:
            if parameter.kind is parameter.KEYWORD_ONLY:
                self.attributes[parameter.name] = parameter.default is not parameter.empty
            elif parameter.kind is parameter.VAR_POSITIONAL:
                self.more_inputs = _input(parameter, hints)
            elif parameter.kind is parameter.VAR_KEYWORD:
                raise TypeError(f"{function.__name__} must name each attribute, not take **")
            else:
                self.inputs.append(_input(parameter, hints))
        self.takes_node = self.attributes.pop("node", None) is not None

    def takes(self, attribute: str) -> bool:
        return attribute in self.attributes or any(attribute == i.name for i in self.inputs)

    def bind(
        self,
        net: Network,
        info: NodeInfo,
        items: Sequence[Item],
        attributes: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> tuple[list[Any], dict[str, Any]]:
        if self._plugin_versions:
            attributes = {
                name: _one_number(name, value) if name in self._numbers else value
                for name, value in plugin_fields(attributes, self._plugin_versions).items()
            }
        for name in attributes:
            if not self.takes(name):
                raise Unsupported(f"the attribute '{name}' is not supported")
        given = {**defaults, **attributes}
        args = []
        for index, slot in enumerate(self.inputs):
            item = items[index] if index < len(items) else None
            if item is not None and slot.name in attributes:
                raise Invalid(f"'{slot.name}' is given both as an input and as an attribute")
            if item is None and slot.name in given:
                item = net.constant(_as_array(given[slot.name]))
            args.append(slot.receive(item))
        surplus = items[len(self.inputs) :]
        if self.more_inputs is not None:
            args += [self.more_inputs.receive(item) for item in surplus]
        elif any(item is not None for item in surplus):
            raise Unsupported(f"it has {len(items)} inputs, and {len(self.inputs)} are supported")
        for name, has_default in self.attributes.items():
            if name not in given and not has_default:
                raise Invalid(f"the attribute '{name}' is missing")
        keywords = {name: given[name] for name in self.attributes if name in given}
        return args, keywords | ({"node": info} if self.takes_node else {})


def _one_number(name: str, value: Any) -> Any:
    """To a plugin, a number and a list of one are the same. YOLOv7's exporter writes the list."""
    numbers = np.ravel(value)
    if numbers.size != 1 or numbers.dtype.kind not in "biuf":
        raise Invalid(f"the attribute '{name}' must be one number, not {value!r}")
    return numbers.item()


def _input(parameter: inspect.Parameter, hints: Mapping[str, Any]) -> _Input:
    hint = hints.get(parameter.name, Value)
    options = (hint, *typing.get_args(hint))
    read = next((o.__metadata__[0] for o in options if typing.get_origin(o) is Annotated), None)
    any_item = read is None and any(typing.get_origin(option) is list for option in options)
    return _Input(parameter.name, parameter.default, read, any_item)


def _as_array(attribute: Any) -> Array:
    if isinstance(attribute, np.ndarray):
        return attribute
    array = np.array(attribute, None if attribute != [] else np.int64)
    return array.astype(np.float32) if array.dtype == np.float64 else array
