"""The rule that what follows a near tie must match the reference, given the same decision."""

import numpy as np

from onnx2trt_layers.accuracy.verdict.compared import Compared, Mask


def after_near_tie(tensor: Compared) -> Mask:
    """Each decision that the reference takes over is judged as a tensor of its own."""
    if (decided := tensor.decided) is None:
        return tensor.is_close
    return tensor.of_decision(np.asarray(decided.actual == decided.expected))
