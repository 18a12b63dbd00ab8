"""A model's inputs and outputs, and how they map onto a plan's tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import Array, DType, Shape, dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.runtime.plan_tag import make_tag, read_tag
from onnx2trt_layers.text import quoted

Feeds: TypeAlias = Mapping[str, ArrayLike] | Sequence[ArrayLike]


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

    def in_own_types(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Feeds that were made for the same model in another precision."""
        return {port.name: dtypes.convert(feeds[port.name], port.dtype) for port in self.inputs}

    def from_tensors(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        return {
            port.name: dtypes.convert(tensors[port.tensor_name], port.dtype)
            for port in self.outputs
        }

    def tag(self, attempt: Attempt) -> str:
        changed = {
            port.tensor_name: {"name": port.name, "dtype": port.dtype.name}
            for port in (*self.inputs, *self.outputs)
            if port.name != port.tensor_name or port.dtype != dtypes.boundary(port.dtype)
        }
        return make_tag(changed, attempt)

    @classmethod
    def of_engine(cls, engine: Any) -> Signature:
        """The signature of an ICudaEngine, whoever built it."""
        changed = read_tag(engine.name).get("tensors", {})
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


def by_name(feeds: Feeds, names: Sequence[str]) -> dict[str, Any]:
    """Feeds as a dict with exactly `names`, from a mapping or a list in that order."""
    if type(feeds) is dict and len(feeds) == len(names) and all(map(feeds.__contains__, names)):
        return {name: feeds[name] for name in names}  # The common case, on every call's path.
    listed = quoted(names) or "none"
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
        dtype, untyped = types[name], isinstance(given, int | float | list | tuple)
        array = _from_numbers(name, given, dtype) if untyped else np.asarray(given)
        if array.dtype.newbyteorder("=") != dtype:
            raise UsageError(
                f"The input '{name}' must be {dtype.name}, not {array.dtype.name}. "
                "Convert it with astype()."
            )
        arrays[name] = array.astype(dtype, copy=False)
    return arrays


def _from_numbers(name: str, given: Any, dtype: DType) -> Array:
    """Floats may be rounded, but no number may wrap around or overflow."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise UsageError(f"The rows of the input '{name}' differ in length.") from None
    if dtypes.is_float(dtype) and array.dtype.kind in "biuf":
        wide, info = array.astype(np.float64), ml_dtypes.finfo(dtype)
        low, high = float(info.min), float(info.max)
        back = dtypes.convert(wide, dtype).astype(np.float64)
        is_rounded = np.isfinite(back) & (np.abs(wide) / (1 + float(info.eps)) <= high)
        misfits = wide[~(is_rounded | (back == wide) | (np.isnan(back) & np.isnan(wide)))]
    elif dtypes.is_integer(dtype) or dtype == dtypes.BOOL:
        if array.dtype.kind not in "biu":  # NumPy takes some mixes of large integers for floats.
            whole = np.asarray(given, object)
            if not all(isinstance(number, int) for number in whole.flat):
                return array
            array = whole
        low, high = (0, 1) if dtype == dtypes.BOOL else dtypes.integer_range(dtype)
        ends = (int(array.min()), int(array.max())) if array.size else ()
        misfits = np.array([number for number in ends if not low <= number <= high], object)
    else:
        return array
    if misfits.size:
        raise UsageError(
            f"The input '{name}' is {dtype.name}, which holds {low} to {high}, not {misfits[0]}."
        )
    return array.astype(dtype)
