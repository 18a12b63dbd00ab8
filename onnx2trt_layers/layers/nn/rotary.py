"""Rotary position embeddings."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement.slice import stack
from onnx2trt_layers.layers.nn.heads import unpack_heads
from onnx2trt_layers.network import Size, Value, dims


def rotate(x: Value, cos: Value, sin: Value, *, heads: Size, interleaved: bool) -> Value:
    """Turns pairs of the first features of each head, and keeps the other features.

    `x` is [batch, heads, positions, head size], or [batch, positions, hidden] with `heads` heads.
    `cos` and `sin` are [batch or 1, positions, pairs]. A pair is two neighbours if `interleaved`,
    else one feature from each half.
    """
    if cos.rank != 3 or sin.rank != 3:
        raise Invalid(f"expected cosines and sines for each position, not {cos} and {sin}")
    features = x if x.rank == 4 else unpack_heads(x, heads)
    cos, sin = (layers.unsqueeze(table, [1 if x.rank == 4 else 2]) for table in (cos, sin))
    *outer, size = features.shape
    pairs = cos.shape[-1]
    x.net.require(dims.at_most(2 * pairs, size), f"a head of size {size} has no {pairs} pairs")
    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    a, b = (layers.narrow(features, -1, start, pairs, step) for start in starts)
    turned = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        turned = [layers.reshape(stack(turned, -1), [*outer, 2 * pairs])]
    if size != 2 * pairs:
        turned.append(layers.narrow(features, -1, 2 * pairs, size - 2 * pairs))
    return layers.reshape(layers.concat(turned, -1), x.shape)
