"""Random float32 tensors from the fill layer."""

from collections.abc import Sequence

from onnx2trt_layers.layers.indexing.fill import full
from onnx2trt_layers.layers.movement.shuffle import reshape
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes


def uniform(net: Network, shape: Sequence[Size], low: float, high: float) -> Value:
    return _fill(net, "RANDOM_UNIFORM", shape, low, high)


def normal(net: Network, shape: Sequence[Size], mean: float, deviation: float) -> Value:
    return _fill(net, "RANDOM_NORMAL", shape, mean, deviation)


def _fill(net: Network, kind: str, shape: Sequence[Size], alpha: float, beta: float) -> Value:
    for size in shape:
        net.require_at_least(size, 0, f"the shape {list(shape)} has a negative size")
    if 0 in shape:
        return full(net, shape, 0, dtypes.FLOAT32)
    count = dims.product(shape)
    flat = net.add(
        "fill",
        (count,) if isinstance(count, int) else (1,),
        getattr(net.trt.FillOperation, kind),
        net.trt.float32,
        dtype=dtypes.FLOAT32,
        shape=[count],
        inputs=None if isinstance(count, int) else {0: net.sizes.vector([count])},
        alpha=float(alpha),
        beta=float(beta),
    )
    return reshape(flat, shape)
