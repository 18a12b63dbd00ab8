"""The scatter layer."""

import numpy as np

from onnx2trt_layers.network import Array
from onnx2trt_layers.replay.kernel import Layer, kernel


@kernel("SCATTER", "IScatterLayer")
def scatter(layer: Layer, x: Array, indices: Array, updates: Array) -> Array:
    """Of updates with one target the last wins here, and any of them on the GPU."""
    if layer.mode.name == "ND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape, sparse=True))
        places[layer.axis] = indices
    result = x.copy()
    result[tuple(places)] = updates
    return result
