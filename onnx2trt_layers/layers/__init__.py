"""Typed builders of TensorRT layers. They fold constants and know nothing of ONNX.

This module gathers the builders that nearly every converter uses; the others are imported from
their own modules.
"""

from onnx2trt_layers.layers.elementwise.activations import activation, clip
from onnx2trt_layers.layers.elementwise.carriers import reinterpret
from onnx2trt_layers.layers.elementwise.cast import cast
from onnx2trt_layers.layers.elementwise.operations import binary, equal, maximum, minimum, unary
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.indexing.fill import arange, full
from onnx2trt_layers.layers.indexing.gather import gather, gather_elements, gather_nd
from onnx2trt_layers.layers.math.matmul import matmul
from onnx2trt_layers.layers.math.reduce import reduce, softmax
from onnx2trt_layers.layers.movement.padding import pad
from onnx2trt_layers.layers.movement.shuffle import along, reshape, squeeze, transpose, unsqueeze
from onnx2trt_layers.layers.movement.slice import concat, expand, narrow, split, strided_slice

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
    "split",
    "squeeze",
    "strided_slice",
    "transpose",
    "unary",
    "unsqueeze",
]
