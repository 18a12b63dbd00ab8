"""The rule that a value which lies halfway between two levels may be quantized to either."""

import numpy as np

from onnx2trt_layers.accuracy.verdict.compared import NONE, Compared, Decided, Mask
from onnx2trt_layers.accuracy.verdict.decisions import RESIZES
from onnx2trt_layers.accuracy.verdict.near_tie import is_within_reach


def quantization_step(tensor: Compared) -> Mask:
    if (decided := tensor.decided) is None or not decided.decision.quantizes:
        return NONE
    if decided.decision.node.op in RESIZES:
        return tensor.of_decision(_interpolates_to_a_tie(decided))
    # A product of integers shows no floats. In 16 bits its sums are off by about a step.
    is_blurred = decided.is_narrow and not decided.decision.floats
    return tensor.of_decision(is_within_reach(decided, steps=int(is_blurred)))


def _interpolates_to_a_tie(decided: Decided) -> Mask:
    """Runtimes cut the fraction off or round it, so a whole number and a half are both ties."""
    name = decided.decision.node.inputs[0]
    x = decided.operands[name].astype(np.float32)
    (exact,) = decided.results_for([{**decided.operands, name: x}])
    room = decided.precision * np.abs(x).max(initial=0)
    is_tie = np.abs(exact - np.rint(2 * exact) / 2) <= room
    return np.asarray(is_tie & (np.abs(decided.actual - exact) <= 1 + room))
