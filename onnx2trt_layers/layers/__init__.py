"""Typed builders of TensorRT layers. They fold constants and know nothing of ONNX.

This module gathers the builders that nearly every converter uses; the others are imported from
their own modules.
"""

from onnx2trt_layers.layers.casting import cast, reinterpret
from onnx2trt_layers.layers.elementwise import (
    activation,
    binary,
    clip,
    equal,
    maximum,
    minimum,
    select,
    unary,
)
from onnx2trt_layers.layers.filling import arange, full
from onnx2trt_layers.layers.gathering import gather, gather_elements, gather_nd
from onnx2trt_layers.layers.matrix import matmul
from onnx2trt_layers.layers.padding import pad
from onnx2trt_layers.layers.reducing import reduce, softmax
from onnx2trt_layers.layers.shuffling import along, reshape, squeeze, transpose, unsqueeze
from onnx2trt_layers.layers.slicing import concat, expand, narrow, strided_slice

__all__ = [
    "activation",
    "along",
    "arange",
    "binary",
    "cast",
    "clip",
    "concat",
    "equal",
    "expand",
    "full",
    "gather",
    "gather_elements",
    "gather_nd",
    "matmul",
    "maximum",
    "minimum",
    "narrow",
    "pad",
    "reduce",
    "reinterpret",
    "reshape",
    "select",
    "softmax",
    "squeeze",
    "strided_slice",
    "transpose",
    "unary",
    "unsqueeze",
]
