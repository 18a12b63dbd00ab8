"""The codings of boxes, whose last axis has four numbers."""

from onnx2trt_layers.layers.elementwise.operations import maximum, minimum
from onnx2trt_layers.layers.movement.slice import concat, narrow
from onnx2trt_layers.network import Value


def halves(boxes: Value) -> tuple[Value, Value]:
    """Two corners, or a centre and the sides."""
    axis = boxes.rank - 1
    return narrow(boxes, axis, 0, 2), narrow(boxes, axis, 2, 2)


def from_centres(boxes: Value) -> Value:
    centre, sides = halves(boxes)
    return concat([centre - sides / 2, centre + sides / 2], -1)


def in_order(corners: Value) -> Value:
    """With the lower coordinates first."""
    pair = halves(corners)
    return concat([minimum(*pair), maximum(*pair)], -1)
