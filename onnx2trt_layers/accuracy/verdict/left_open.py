"""The rule that an element may be anything where ONNX defines no value for it."""

import numpy as np

from onnx2trt_layers.accuracy.distances import as_floats
from onnx2trt_layers.accuracy.verdict.compared import Compared, Mask
from onnx2trt_layers.accuracy.verdict.decisions import RANKINGS
from onnx2trt_layers.network import dtypes


def left_open_by_onnx(tensor: Compared) -> Mask:
    """Those that a NaN or an overflow reaches on seeded inputs, and the integer made of a NaN."""
    decided = tensor.decided
    if decided is None or not dtypes.is_integer(decided.expected.dtype):
        return tensor.undefined
    floats = decided.decision.floats[:1] * (decided.decision.node.op not in RANKINGS)
    for source in (decided.operands[name] for name in floats):
        if source.shape == decided.expected.shape:
            return tensor.undefined | tensor.of_decision(np.isnan(as_floats(source)))
    return tensor.undefined
