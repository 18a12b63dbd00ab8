"""Random tensors. They have the right distribution, but not another runtime's numbers."""

from collections.abc import Sequence

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.tensors import element_type
from onnx2trt_layers.layers.math.randomness import normal, uniform
from onnx2trt_layers.layers.math.topk import top_k
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import DType, Network, Size, Value, dtypes

#: Keeps uniform numbers away from 0 and 1, where a logarithm of theirs is infinite or zero.
_MARGIN = 2.0**-24


@converter("RandomNormal")
def random_normal(
    net: Network,
    *,
    shape: Sequence[Size],
    dtype: int,
    mean: float,
    scale: float,
    seed: float | None = None,
) -> Value:
    _note_limits(net, seed)
    return layers.cast(normal(net, shape, mean, scale), element_type(dtype, "dtype"))


@converter("RandomNormalLike")
def random_normal_like(
    net: Network, x: Value, *, mean: float, scale: float, dtype: int = 0, seed: float | None = None
) -> Value:
    _note_limits(net, seed)
    return layers.cast(normal(net, x.shape, mean, scale), _type_like(x, dtype))


@converter("RandomUniform")
def random_uniform(
    net: Network,
    *,
    shape: Sequence[Size],
    dtype: int,
    low: float,
    high: float,
    seed: float | None = None,
) -> Value:
    _note_limits(net, seed)
    return layers.cast(uniform(net, shape, low, high), element_type(dtype, "dtype"))


@converter("RandomUniformLike")
def random_uniform_like(
    net: Network, x: Value, *, low: float, high: float, dtype: int = 0, seed: float | None = None
) -> Value:
    _note_limits(net, seed)
    return layers.cast(uniform(net, x.shape, low, high), _type_like(x, dtype))


@converter("Bernoulli", since=15)
def bernoulli(net: Network, p: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    _note_limits(net, seed)
    hits = _inside_unit_interval(net, p.shape) < layers.cast(p, dtypes.FLOAT32)
    return layers.cast(hits, _type_like(p, dtype))


@converter("Multinomial", since=7)
def multinomial(
    net: Network, logits: Value, *, dtype: int, sample_size: int, seed: float | None = None
) -> Value:
    """Once Gumbel noise is added, each class is the largest with just its own probability."""
    if logits.rank != 2 or sample_size < 1:
        raise Invalid(f"cannot draw {sample_size} samples for each row of {logits}")
    _note_limits(net, seed)
    batch, classes = logits.shape
    draws = _inside_unit_interval(net, [batch, sample_size, classes])
    # A fast logarithm may round to zero next to 1.
    noise = -layers.unary("LOG", layers.maximum(-layers.unary("LOG", draws), _MARGIN))
    scores = layers.unsqueeze(layers.cast(logits, dtypes.FLOAT32), [1]) + noise
    return layers.cast(layers.squeeze(top_k(scores, 1, 2)[1], [2]), element_type(dtype, "dtype"))


def _inside_unit_interval(net: Network, shape: Sequence[Size]) -> Value:
    return layers.clip(uniform(net, shape, 0, 1), _MARGIN, 1 - _MARGIN)


def _type_like(x: Value, dtype: int) -> DType:
    return element_type(dtype, "dtype") if dtype else x.dtype


def _note_limits(net: Network, seed: float | None) -> None:
    net.note("TensorRT-RTX draws the same random numbers in every run. To vary them, feed them in.")
    if seed is not None:
        net.note("TensorRT's random numbers cannot be seeded, so the 'seed' attribute is ignored.")
