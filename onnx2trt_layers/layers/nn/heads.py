"""Splits the hidden axis into attention heads, and merges them again."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.network import Size, Value, dims


def unpack_heads(x: Value, heads: Size) -> Value:
    """[batch, positions, hidden] as [batch, positions, heads, head size]."""
    if x.rank != 3:
        raise Invalid(f"expected [batch, sequence, hidden], not {list(x.shape)}")
    reason = f"the hidden size {x.shape[2]} cannot be split into {heads} heads"
    x.net.require_at_least(heads, 1, reason)
    x.net.require(dims.equal(x.shape[2] % heads, 0), reason)
    return layers.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads])


def split_heads(x: Value, heads: Size) -> Value:
    """[batch, positions, hidden] as [batch, heads, positions, head size]."""
    return layers.transpose(unpack_heads(x, heads), [0, 2, 1, 3])


def merge_heads(x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, positions, size = x.shape
    return layers.reshape(layers.transpose(x, [0, 2, 1, 3]), [batch, positions, heads * size])
