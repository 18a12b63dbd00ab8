"""Optionals whose presence is known at build time: the element itself, or None."""

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.lowering import Item, converter
from onnx2trt_layers.network import Network, Value


@converter("Optional")
def optional(net: Network, element: Item, *, type: object = None) -> Item:
    return element


@converter("OptionalHasElement")
def optional_has_element(net: Network, element: Item) -> Value:
    return net.constant(element is not None)


@converter("OptionalGetElement")
def optional_get_element(net: Network, element: Item) -> Item:
    if element is None:
        raise Invalid("the optional is empty")
    return element
