"""Joins what the trips of a Loop give."""

from collections.abc import Callable, Sequence

from onnx2trt_layers import layers
from onnx2trt_layers.layers.control import padded as pads
from onnx2trt_layers.layers.movement.slice import stack
from onnx2trt_layers.network import Value
from onnx2trt_layers.network.axes import normalize_axis
from onnx2trt_layers.network.counts import is_counted
from onnx2trt_layers.passes.appends_to_scan_outputs import Join


def join_items(items: Sequence[Value], way: Join) -> Value:
    """Those of an unrolled loop."""
    if not any(map(pads.is_padded, items)):
        return stack(items, way.axis) if way.is_new else layers.concat(items, way.axis)
    if way.is_new:
        axis = normalize_axis(way.axis, items[0].rank + 1)
        items = [pads.reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in items]
    return pads.joined(items, way.axis)


def join_stacked(stacked: Value, way: Join, lengths: Value | None = None) -> Value:
    axis = normalize_axis(way.axis, stacked.rank - (not way.is_new))
    if way.is_new:
        return pads.stacked_on(stacked, axis)
    return pads.merged_axes(stacked, axis, lengths)


def join_trips(stack_trips: Callable[[Value], Value], item: Value, way: Join) -> Value:
    """`stack_trips` gives what an ordinary value was on each trip."""
    counted = [axis for axis, size in enumerate(item.shape) if is_counted(size)]
    if not counted:
        return join_stacked(stack_trips(pads.buffer_of(item)), way)
    if way.is_new or counted != [item.axis(way.axis)]:
        raise pads.cannot_pad("it cannot stack tensors whose lengths depend on data")
    with item.net.nested():
        length = pads.number(item.net, item.shape[counted[0]])
    return join_stacked(stack_trips(pads.buffer_of(item)), way, stack_trips(length))
