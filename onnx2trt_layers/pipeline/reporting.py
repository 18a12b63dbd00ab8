"""Writes down what a conversion made."""

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.runtime.description import tensor_reports
from onnx2trt_layers.runtime.report import AppliedPass, Note, Report


def make_report(lowered: Lowered, engine_bytes: int, accuracy: AccuracyReport | None) -> Report:
    return Report(
        lowered.net.target.name,
        *tensor_reports(lowered.signature, lowered.profile),
        tuple(Note(text, tuple(nodes)) for text, nodes in lowered.net.notes.items()),
        engine_bytes,
        accuracy,
        lowered.profiles,
        passes=tuple(AppliedPass(*change) for change in lowered.model.changes.items()),
        picks=lowered.picks,
        fp32_nodes=tuple(lowered.net.settings.fp32_nodes),
    )
