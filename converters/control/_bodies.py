"""What Loop and Scan both need to know about their bodies."""

from collections.abc import Sequence

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.control.conditional import same_shape
from onnx2trt_layers.lowering import Item, Subgraph
from onnx2trt_layers.lowering.dry_run import varying
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.network import Size, Value, dims


def placeholder(like: Value) -> Value:
    """Stands for a carried value on any trip, in a dry run."""
    return varying(like.net, like.dtype, like.shape)


def keeps_shapes(
    body: Subgraph, inputs: Sequence[Item], states: Sequence[Value], *, first_output: int = 0
) -> Size:
    """1 where the body converts for these placeholders, and leaves the states their shapes."""
    try:
        outputs = body.dry_run(*inputs).outputs[first_output:]
    except Refused:
        return 0
    return dims.product(
        same_shape(old.shape, new.shape) if isinstance(new, Value) else 0
        for old, new in zip(states, outputs, strict=False)
    )


def is_known(item: Item) -> bool:
    if isinstance(item, list):
        return all(map(is_known, item))
    return item is None or item.known is not None


def tensors(items: Sequence[Item], what: str) -> list[Value]:
    values = [item for item in items if isinstance(item, Value)]
    if len(values) < len(items):
        raise Invalid(f"{what} must be a tensor")
    return values
