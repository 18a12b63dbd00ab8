"""Writes down what a conversion made."""

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.runtime.description import tensor_reports
from onnx2trt_layers.runtime.report import AppliedPass, Note, Report
from onnx2trt_layers.target.refit_trial import why_not_refittable


def make_report(lowered: Lowered, engine_bytes: int, accuracy: AccuracyReport | None) -> Report:
    net = lowered.net
    notes = [Note(text, tuple(at), text not in net.remarks) for text, at in net.notes.items()]
    if lowered.net.settings.builder.refittable and (why := why_not_refittable(lowered.net.target)):
        text = f"TensorRT cannot make a refittable engine here: {why}. A refit will build it anew."
        notes.append(Note(text, ()))
    return Report(
        lowered.net.target.name,
        *tensor_reports(lowered.signature, lowered.profile),
        tuple(notes),
        engine_bytes,
        accuracy,
        lowered.profiles,
        passes=tuple(AppliedPass(*change) for change in lowered.model.changes.items()),
        picks=lowered.picks,
        fp32_nodes=tuple(lowered.net.settings.fp32_nodes),
    )
