"""What a conversion made."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from onnx2trt_layers.accuracy.results import AccuracyReport
from onnx2trt_layers.engine.profiles import Profile, Range
from onnx2trt_layers.engine.signature import Port
from onnx2trt_layers.engine.tensorrt import describe
from onnx2trt_layers.lowered import Lowered
from onnx2trt_layers.network import Size, dims, dtypes


@dataclass(frozen=True)
class TensorReport:
    name: str
    #: The type in the model, and the type in the plan.
    dtype: str
    plan_dtype: str
    #: Sizes, and the names of dynamic axes ("?" if they have none).
    shape: tuple[int | str, ...]
    #: For an input, its smallest, tuned and largest shape in the first profile.
    shapes: Range | None = None
    #: For an input that feeds shapes, its smallest, tuned and largest elements.
    values: Range | None = None
    #: Its name in the plan, if that differs.
    plan_name: str | None = None


@dataclass(frozen=True)
class Note:
    text: str
    #: The nodes that it is about, if any.
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    tensorrt: str
    inputs: tuple[TensorReport, ...]
    outputs: tuple[TensorReport, ...]
    notes: tuple[Note, ...]
    engine_bytes: int
    #: None if the check was turned off.
    accuracy: AccuracyReport | None
    #: The ranges of the inputs in each of the engine's profiles.
    profiles: tuple[Profile, ...] = ()
    #: Whether the engine and this report come from the cache.
    cached: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes."""
        result = dict(plain(asdict(self)))
        if self.accuracy is not None:
            result["accuracy"] = accuracy_dict(self.accuracy)
        return result


def accuracy_dict(accuracy: AccuracyReport) -> dict[str, Any]:
    fields = asdict(replace(accuracy, failing_inputs=None))
    del fields["failing_inputs"]
    return {"passed": accuracy.passed, **plain(fields)}


def plain(data: Any) -> Any:
    if isinstance(data, Range):
        data = data._asdict()
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    if isinstance(data, tuple | list):
        return [plain(item) for item in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def make_report(lowered: Lowered, engine_bytes: int, accuracy: AccuracyReport | None) -> Report:
    def tensor(
        port: Port, shapes: Range | None = None, values: Range | None = None
    ) -> TensorReport:
        plan_dtype = dtypes.boundary(port.dtype).name
        shape = tuple(map(_axis_name, port.shape))
        renamed = None if port.tensor_name == port.name else port.tensor_name
        return TensorReport(port.name, port.dtype.name, plan_dtype, shape, shapes, values, renamed)

    signature, profile = lowered.signature, lowered.profile
    return Report(
        describe(lowered.net.trt),
        tuple(
            tensor(p, profile.shapes[p.name], profile.values.get(p.name)) for p in signature.inputs
        ),
        tuple(map(tensor, signature.outputs)),
        tuple(Note(text, tuple(nodes)) for text, nodes in lowered.net.notes.items()),
        engine_bytes,
        accuracy,
        lowered.profiles,
    )


def _axis_name(size: Size) -> int | str:
    if isinstance(size, int):
        return size
    single = dims.split_offset(size)
    named = single is not None and single[1] == 0 and isinstance(single[0], dims.Symbol)
    return repr(size) if named and not repr(size).endswith("]") else "?"
