"""The same conversion in FP32, in which no 16-bit rounding can hide a wrong mapping."""

import math
from dataclasses import replace

import onnx
from onnx import TensorProto

from onnx2trt_layers.accuracy.reference.widening import widen
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.compiler.stages.planning import lower_again
from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_tensors, copy_of
from onnx2trt_layers.network.choices import SLOWER
from onnx2trt_layers.passes.order import apply_passes

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
#: With more 16-bit weights, the copy and its reference would not fit a usual machine.
MAX_WIDENED_ELEMENTS = 2**31


def in_fp32(lowered: Lowered, survey: Lowered) -> Lowered:
    """Gives `survey` if that is it. Its model is another only where that has 16-bit floats."""
    if not survey.narrow_type and _forms(survey) == _forms(lowered):
        return survey
    model = lowered.model
    if lowered.has_16_bit_tensors:
        halves = (tensor for tensor in all_tensors(model.proto) if tensor.data_type in _HALVES)
        if sum(math.prod(tensor.dims) for tensor in halves) > MAX_WIDENED_ELEMENTS:
            raise MemoryError
        original = model.original and replace(model.original, proto=_widened(model.original))
        model = apply_passes(replace(redecoded(model, _widened(model)), original=original))
    attempt = replace(lowered.net.attempt, ranges={}, unfused=frozenset())
    # Rules about speed depend on the type, and the forms to judge are those that were taken.
    taken = {(pick.choice, pick.node): pick.form for pick in lowered.picks if pick.reason == SLOWER}
    return lower_again(lowered, model, attempt.with_settings(precision=None).with_forms(taken))


def _forms(lowered: Lowered) -> object:
    attempt = lowered.net.attempt
    return (
        {(x.choice, x.node, x.form) for x in lowered.picks},
        attempt.barriers,
        attempt.plain_nodes,
    )


def _widened(model: Model) -> onnx.ModelProto:
    proto = copy_of(model.proto)
    widen(proto, model.data, _HALVES)
    return proto
