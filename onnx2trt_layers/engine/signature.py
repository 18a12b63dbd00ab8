"""A model's inputs and outputs, and how they map onto a plan's tensors."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_layers.errors import EngineError, UsageError
from onnx2trt_layers.network import Array, DType, Shape, dtypes
from onnx2trt_layers.network.settings import Settings

Feeds: TypeAlias = Mapping[str, ArrayLike] | Sequence[ArrayLike]

# A plan has no place for the model's own types, so its name carries those that differ, and the
# settings that a later check needs to judge its rounding.
_TAG_PREFIX = "onnx2trt-layers:"
_TAG_VERSION = 1
_REMEMBERED = ("precision", "keep_fp32", "quantization", "deconvolution", "fallback")
_LONGEST_NAME = 4096


@dataclass(frozen=True)
class Port:
    name: str
    tensor_name: str
    #: The model's type; the plan's is `dtypes.boundary` of it.
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def to_tensors(self, feeds: Feeds) -> dict[str, Array]:
        """Checks feeds against the inputs, and gives them the plan's types."""
        arrays = typed_feeds(feeds, {port.name: port.dtype for port in self.inputs})
        return {
            port.tensor_name: dtypes.convert(arrays[port.name], dtypes.boundary(port.dtype))
            for port in self.inputs
        }

    def from_tensors(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        return {
            port.name: dtypes.convert(tensors[port.tensor_name], port.dtype)
            for port in self.outputs
        }

    def tag(self, settings: Settings) -> str:
        changed = {
            port.tensor_name: {"name": port.name, "dtype": port.dtype.name}
            for port in (*self.inputs, *self.outputs)
            if port.name != port.tensor_name or port.dtype != dtypes.boundary(port.dtype)
        }
        tag = {"version": _TAG_VERSION, "tensors": changed}
        full = _TAG_PREFIX + json.dumps(tag | {"settings": _chosen(settings)})
        return full if len(full) < _LONGEST_NAME else _TAG_PREFIX + json.dumps(tag)

    @classmethod
    def of_engine(cls, engine: Any) -> Signature:
        """The signature of an ICudaEngine, whoever built it."""
        changed = _read_tag(engine.name).get("tensors", {})
        sides: dict[str, list[Port]] = {"INPUT": [], "OUTPUT": []}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            original = changed.get(name, {})
            dtype = np.dtype(
                original.get("dtype") or dtypes.from_tensorrt(engine.get_tensor_dtype(name))
            )
            port = Port(
                original.get("name", name), name, dtype, tuple(engine.get_tensor_shape(name))
            )
            sides[engine.get_tensor_mode(name).name].append(port)
        return cls(tuple(sides["INPUT"]), tuple(sides["OUTPUT"]))


def settings_of(plan_name: str, given: Settings) -> Settings:
    """The settings that a plan was built with, as far as it says and `given` leaves them open."""
    stored = _read_tag(plan_name).get("settings", {})
    if "keep_fp32" in stored:
        stored["keep_fp32"] = tuple(stored["keep_fp32"])
    return replace(given, **(stored | _chosen(given)))


def _chosen(settings: Settings) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in _REMEMBERED}
    return {name: value for name, value in values.items() if value != getattr(Settings(), name)}


def _read_tag(name: str) -> dict[str, Any]:
    if not name.startswith(_TAG_PREFIX):
        return {}
    tag = json.loads(name.removeprefix(_TAG_PREFIX))
    if tag["version"] > _TAG_VERSION:
        raise EngineError("The engine was made by a newer onnx2trt-layers. Upgrade to load it.")
    return dict(tag)


def by_name(feeds: Feeds, names: Sequence[str]) -> dict[str, Any]:
    """Feeds as a dict with exactly `names`, from a mapping or a list in that order."""
    if type(feeds) is dict and list(feeds) == names:  # The common case, on every call's path.
        return feeds
    listed = ", ".join(f"'{name}'" for name in names) or "none"
    if not isinstance(feeds, Mapping):
        items = list(feeds) if isinstance(feeds, Sequence) else [feeds]
        if len(items) != len(names):
            raise UsageError(f"Got {len(items)} inputs, but the model's inputs are: {listed}.")
        return dict(zip(names, items, strict=True))
    for name in feeds:
        if name not in names:
            raise UsageError(f"The model has no input '{name}'. Its inputs are: {listed}.")
    for name in names:
        if name not in feeds:
            raise UsageError(f"The input '{name}' is missing. The model's inputs are: {listed}.")
    return {name: feeds[name] for name in names}


def typed_feeds(feeds: Feeds, types: Mapping[str, DType]) -> dict[str, Array]:
    """Arrays must have their input's type already; Python numbers and lists are given it."""
    arrays = {}
    for name, given in by_name(feeds, list(types)).items():
        array, dtype = np.asarray(given), types[name]
        untyped = isinstance(given, int | float | list | tuple)
        if untyped and array.dtype.kind in ("biuf" if dtypes.is_float(dtype) else "biu"):
            array = array.astype(dtype)
        if array.dtype.newbyteorder("=") != dtype:
            raise UsageError(
                f"The input '{name}' must be {dtype.name}, not {array.dtype.name}. "
                "Convert it with astype()."
            )
        arrays[name] = array.astype(dtype, copy=False)
    return arrays
