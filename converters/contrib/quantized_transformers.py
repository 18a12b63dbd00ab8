"""The quantized forms of the transformer operators that onnxruntime's optimizer writes."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.lowering import converter
from onnx2trt_layers.network import Network, Value
from onnx2trt_layers.quantization.forms import rescaled
from onnx2trt_layers.quantization.products import MatrixProduct

from ..math._matrices import check_addend
from ..quantized._scales import MICROSOFT, read_scaled
from .fused import embed_layer_normalization
from .fused_attention import attend_projections, check_attention_options


@converter("QAttention", domain=MICROSOFT)
def quantized_attention(
    net: Network,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
) -> tuple[Value, Value]:
    check_attention_options(past_present_share_buffer, do_rotary)
    product = rescaled(
        MatrixProduct(),
        read_scaled("the input", x, x_scale, x_zero_point),
        read_scaled("the weights", weights, weight_scale, weight_zero_point, axis=-1),
        None,
    )
    check_addend(bias, product.shape)
    product = layers.cast(product, bias.dtype) + bias
    projected = layers.split(product, -1, [product.shape[-1] // 3] * 3)
    return attend_projections(
        projected, mask_index, past, None, num_heads, unidirectional, scale, mask_filter_value
    )


@converter("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    net: Network,
    input_ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    positions: Value | None = None,
    segments: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    words_scale: Value | None = None,
    positions_scale: Value | None = None,
    segments_scale: Value | None = None,
    gamma_scale: Value | None = None,
    beta_scale: Value | None = None,
    words_zero_point: Value | None = None,
    positions_zero_point: Value | None = None,
    segments_zero_point: Value | None = None,
    gamma_zero_point: Value | None = None,
    beta_zero_point: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value, Value]:
    return embed_layer_normalization(
        net,
        input_ids,
        segment_ids,
        _real("the word embedding", words, words_scale, words_zero_point),
        _real("the position embedding", positions, positions_scale, positions_zero_point),
        _real("the segment embedding", segments, segments_scale, segments_zero_point),
        _real("gamma", gamma, gamma_scale, gamma_zero_point),
        _real("beta", beta, beta_scale, beta_zero_point),
        mask,
        epsilon=epsilon,
    )


def _real(name: str, x: Value | None, scale: Value | None, zero: Value | None) -> Value | None:
    if x is None:
        return None
    if scale is None:
        raise Invalid(f"the scale of {name} is missing")
    return read_scaled(name, x, scale, zero).real()
