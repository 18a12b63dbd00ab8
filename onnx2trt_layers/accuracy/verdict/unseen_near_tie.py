"""The rule for near ties that cannot be read: the noisy reference must meet them too.

They lie inside a loop or an operator, or in an engine that rounds otherwise than the copy which
shows its decisions.
"""

import numpy as np

from onnx2trt_layers.accuracy.distances import magnitudes, norm
from onnx2trt_layers.accuracy.verdict.compared import NONE, Compared, Mask
from onnx2trt_layers.accuracy.verdict.near_tie import near_tie
from onnx2trt_layers.accuracy.verdict.quantization_step import quantization_step


def unseen_near_tie(tensor: Compared) -> Mask:
    free = tensor.free or tensor
    if tensor.tolerated is not None or free.actual.shape != free.expected.shape:
        return NONE
    if free.decided is not None:
        return near_tie(free) | quantization_step(free)
    slack = tensor.allowance if tensor.free else free.steps_of_type
    repeated = free.moves.repeats(free.actual, slack, ~tensor.is_close)
    if tensor.free is None:
        return repeated
    allowance = free.moves.allowance
    if tensor.tie_reach is not None:  # Only where ties cannot make an element just anything.
        usual = norm(magnitudes(free.expected)) / max(free.expected.size, 1) ** 0.5
        allowance = np.minimum(allowance, tensor.tie_reach * usual) * (allowance < usual)
    return np.asarray(repeated | (free.error <= allowance))
