"""The rule that a value which lies halfway between two levels may be quantized to either."""

from onnx2trt_layers.accuracy.verdict.compared import NONE, Compared, Mask
from onnx2trt_layers.accuracy.verdict.near_tie import is_within_reach


def quantization_step(tensor: Compared) -> Mask:
    if (decided := tensor.decided) is None or not decided.decision.quantizes:
        return NONE
    # A product of integers shows no floats. In 16 bits its sums are off by about a step.
    is_blurred = decided.is_narrow and not decided.decision.floats
    return tensor.of_decision(is_within_reach(decided, steps=int(is_blurred)))
