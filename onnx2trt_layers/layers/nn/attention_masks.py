"""The masks that say which keys a query sees."""

from dataclasses import dataclass
from functools import partial

from onnx2trt_layers import layers
from onnx2trt_layers.network import Network, Size, Value, dims, dtypes


@dataclass(frozen=True)
class Causal:
    """The origin of the mask that lets query i see the keys up to `offset + i`."""

    offset: Size


def per_sample(numbers: Value) -> Value:
    """One integer for each sample, shaped to broadcast against the scores."""
    return layers.along(layers.cast(numbers, dtypes.INT32), 0, 4)


def keys_before(ends: Value, keys: Size) -> Value:
    """The mask of the first `ends[sample]` keys."""
    return layers.arange(ends.net, keys, dtypes.INT32) < per_sample(ends)


def window_masks(
    net: Network,
    queries: Size,
    keys: Size,
    offset: Size | Value,
    *,
    left: int = -1,
    right: int = -1,
) -> list[Value]:
    """Lets query i see the keys from `offset + i - left` to `offset + i + right`.

    A negative bound leaves its side open, and `right=0` is the causal mask. An `offset` that is a
    value has one entry for each sample.
    """
    if left < 0 and right < 0:
        return []
    make = partial(_window, net, queries, keys, offset, left, right)
    if left < 0 and right == 0 and not isinstance(offset, Value):
        return [net.defer(dtypes.BOOL, (queries, keys), lambda: make()[0], Causal(offset))]
    return make()


def _window(
    net: Network, queries: Size, keys: Size, offset: Size | Value, left: int, right: int
) -> list[Value]:
    shift = per_sample(offset) if isinstance(offset, Value) else offset
    rows = layers.along(layers.arange(net, queries, dtypes.INT32), 0, 2) + shift
    columns = layers.arange(net, keys, dtypes.INT32)
    left, right = (min(bound, dims.LARGEST_AXIS // 2) for bound in (left, right))
    masks = [columns > rows - (left + 1)] if left >= 0 else []
    return [*masks, columns < rows + (right + 1)] if right >= 0 else masks
