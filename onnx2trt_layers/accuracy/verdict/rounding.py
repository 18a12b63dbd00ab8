"""The rule that a float may differ by as much as rounding moves that very element."""

import numpy as np

from onnx2trt_layers.accuracy.distances import as_floats, distance
from onnx2trt_layers.accuracy.verdict.compared import NONE, Compared, Mask


def rounding(tensor: Compared) -> Mask:
    """Also at the edge of a function's domain, where rounding decides whether there is a number."""
    if tensor.unheld is None:
        return NONE
    close = tensor.is_close
    if tensor.unheld is not tensor.expected:
        close = close & (distance(tensor.actual, tensor.unheld) <= tensor.allowance)
    if tensor.moves.unstable.any():
        is_no_number = ~(np.isfinite(as_floats(tensor.actual)) & np.isfinite(tensor.expected))
        close = close | (tensor.moves.unstable & is_no_number)
    return close
