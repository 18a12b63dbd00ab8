"""Operations on the bits of integers."""

import numpy as np

from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.math import bitwise
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value, dtypes

_FUNCTIONS: dict[str, np.ufunc] = {
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}


@converter(*_FUNCTIONS)
def combine(net: Network, a: Value, b: Value, *, node: NodeInfo) -> Value:
    return bitwise.combine(_FUNCTIONS[node.op], _integers(a), b)


@converter("BitwiseNot")
def invert(net: Network, x: Value) -> Value:
    return bitwise.invert(_integers(x))


@converter("BitShift")
def shift(net: Network, x: Value, amount: Value, *, direction: str) -> Value:
    if direction not in ("LEFT", "RIGHT"):
        raise Invalid(f"direction '{direction}' is neither 'LEFT' nor 'RIGHT'")
    return bitwise.shift(_integers(x), amount, left=direction == "LEFT")


def _integers(x: Value) -> Value:
    if not dtypes.is_integer(x.dtype):
        raise Invalid(f"the operands must be integers, not {x.dtype.name}")
    return x
