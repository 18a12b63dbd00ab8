"""The tensor arithmetic among the operators of classical machine learning (ai.onnx.ml)."""

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value, dtypes

_DOMAIN = "ai.onnx.ml"


@converter("Binarizer", domain=_DOMAIN)
def binarizer(net: Network, x: Value, *, threshold: float) -> Value:
    return layers.cast(layers.cast(x, dtypes.FLOAT32) > threshold, x.dtype)


@converter("ArrayFeatureExtractor", domain=_DOMAIN)
def array_feature_extractor(net: Network, x: Value, indices: Value) -> Value:
    return layers.gather(_as_rows(x), layers.reshape(indices, [indices.size]), -1)


@converter("Scaler", domain=_DOMAIN)
def scaler(net: Network, x: Value, *, offset: list[float], scale: list[float]) -> Value:
    shift, factor = (
        layers.along(net.constant(numbers, dtypes.FLOAT32), min(x.rank - 1, 1), max(x.rank, 1))
        for numbers in (offset, scale)
    )
    return (layers.cast(x, dtypes.FLOAT32) - shift) * factor


@converter("Normalizer", domain=_DOMAIN)
def normalizer(net: Network, x: Value, *, norm: str) -> Value:
    x = layers.cast(x, dtypes.FLOAT32)
    match norm:
        case "MAX":
            size = layers.reduce("MAX", x, [-1], keep=True)
        case "L1":
            size = layers.reduce("SUM", layers.unary("ABS", x), [-1], keep=True)
        case "L2":
            size = layers.unary("SQRT", layers.reduce("SUM", x * x, [-1], keep=True))
        case _:
            raise Invalid(f"norm must be MAX, L1 or L2, not '{norm}'")
    return x / layers.select(layers.equal(size, 0), 1, size)


@converter("LinearRegressor", domain=_DOMAIN)
def linear_regressor(
    net: Network,
    x: Value,
    *,
    coefficients: list[float],
    targets: int,
    post_transform: str,
    intercepts: list[float] | None = None,
) -> Value:
    if post_transform != "NONE":
        raise Unsupported(f"the post_transform '{post_transform}' is not supported")
    if targets < 1 or len(coefficients) % targets or len(intercepts or ()) not in (0, targets):
        raise Invalid(f"the coefficients and intercepts do not fit {targets} targets")
    weights = net.constant(np.reshape(coefficients, (targets, -1)).T, dtypes.FLOAT32)
    y = layers.matmul(_as_rows(layers.cast(x, dtypes.FLOAT32)), weights)
    return y + np.array(intercepts) if intercepts else y


def _as_rows(x: Value) -> Value:
    return layers.unsqueeze(x, [0]) if x.rank == 1 else x
