"""What a converter is written with. See docs/converters.md.

The builders fold constants, follow dynamic shapes, and raise `Unsupported` for what TensorRT
cannot do. Only the names here, and the members that the page lists, are public.
"""

from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers import (
    activation,
    arange,
    cast,
    clip,
    concat,
    equal,
    expand,
    full,
    gather,
    matmul,
    maximum,
    minimum,
    narrow,
    pad,
    reduce,
    reshape,
    select,
    softmax,
    squeeze,
    transpose,
    unary,
    unsqueeze,
)
from onnx2trt_layers.lowering import Constant, Ints, NodeInfo, Sizes, converter
from onnx2trt_layers.network import Network, Size, Value

__all__ = [
    "Constant",
    "Ints",
    "Invalid",
    "Network",
    "NodeInfo",
    "Size",
    "Sizes",
    "Unsupported",
    "Value",
    "activation",
    "arange",
    "cast",
    "clip",
    "concat",
    "converter",
    "equal",
    "expand",
    "full",
    "gather",
    "matmul",
    "maximum",
    "minimum",
    "narrow",
    "pad",
    "reduce",
    "reshape",
    "select",
    "softmax",
    "squeeze",
    "transpose",
    "unary",
    "unsqueeze",
]
