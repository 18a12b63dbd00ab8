"""Writes down what a conversion made."""

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.network import Size, dims, dtypes
from onnx2trt_layers.runtime.profiles import Range
from onnx2trt_layers.runtime.report import AppliedPass, Note, Report, TensorReport
from onnx2trt_layers.runtime.signature import Port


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
        lowered.net.target.name,
        tuple(
            tensor(p, profile.shapes[p.name], profile.values.get(p.name)) for p in signature.inputs
        ),
        tuple(map(tensor, signature.outputs)),
        tuple(Note(text, tuple(nodes)) for text, nodes in lowered.net.notes.items()),
        engine_bytes,
        accuracy,
        lowered.profiles,
        passes=tuple(AppliedPass(*change) for change in lowered.model.changes.items()),
        picks=lowered.picks,
        fp32_nodes=tuple(lowered.net.settings.fp32_nodes),
    )


def _axis_name(size: Size) -> int | str:
    if isinstance(size, int):
        return size
    single = dims.split_offset(size)
    named = single is not None and single[1] == 0 and isinstance(single[0], dims.Symbol)
    return repr(size) if named and not repr(size).endswith("]") else "?"
