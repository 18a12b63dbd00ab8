"""Matrix products of FP8 operands, which TensorRT fuses with its quantize and dequantize layers."""

from onnx2trt_layers import layers
from onnx2trt_layers.layers.math.matmul import matmul_by_rows, require_product
from onnx2trt_layers.network import Network, Value, dims, dtypes
from onnx2trt_layers.quantization.levels import Scaled, are_same
from onnx2trt_layers.quantization.native_layers import (
    FP8,
    choose_native,
    dequantize_layer,
    quantize_layer,
)
from onnx2trt_layers.target import cuda, faults

_FIRST_WITH_FP8 = 89
_NATIVE = "Quantized natively in FP8. The engine needs a GPU of compute capability 8.9 or more."


def fp8_product(x: Scaled, weights: Scaled, dtype: dtypes.DType) -> Value | None:
    """None if the operands are not FP8, or the exact form is chosen."""
    net, source = x.scale.net, x.levels.source
    if not x.levels.dtype == weights.levels.dtype == FP8:
        return None
    if not choose_native(net, _why_no_fp8(net) or _why_unfit(x, weights), _why_avoided(net)):
        net.remark(f"FP8 values are multiplied as {dtype.name}, since {net.picks[-1].reason}.")
        return None
    net.remark(_NATIVE)
    assert source is not None
    wanted = dtype
    if dtype == dtypes.FLOAT16 and net.target.has(faults.FP8_SUMS_IN_FP16):
        dtype = dtypes.FLOAT32
    real = layers.cast(source[0], dtype)
    rows = dtypes.convert(weights.levels.value.constant("the weights").T, FP8)
    require_product(real, weights.levels.value)
    flat = layers.reshape(real, [dims.product(real.shape[:-1]), rows.shape[1]])
    scale, of_rows = layers.cast(x.scale, dtype), layers.cast(weights.scale, dtype)
    of_rows = layers.reshape(of_rows, [of_rows.size] if of_rows.size != 1 else [])
    a = dequantize_layer(quantize_layer(flat, scale, FP8), scale, flat.shape)
    stored = net.stored_constant(rows)  # By rows, the kernel is over twice as fast.
    b = dequantize_layer(stored, of_rows, rows.shape, 0)
    return layers.reshape(
        layers.cast(matmul_by_rows(a, b), wanted), [*real.shape[:-1], rows.shape[0]]
    )


def _capabilities(net: Network) -> list[int]:
    """Those of the GPUs that the plan is known to be for."""
    names = net.target.compute_capabilities
    if names in ((), ("current",)):
        names = () if cuda.missing_gpu() else (cuda.compute_capability(),)
    return list(map(int, names))


def _why_no_fp8(net: Network) -> str | None:
    oldest = min(_capabilities(net), default=_FIRST_WITH_FP8)
    return None if oldest >= _FIRST_WITH_FP8 else f"compute capability {oldest} has no FP8 kernels"


def _why_avoided(net: Network) -> str | None:
    unknown = "the GPU is not known to have FP8 kernels (name it with --compute-capabilities)"
    return None if _capabilities(net) else unknown


def _why_unfit(x: Scaled, weights: Scaled) -> str | None:
    matrix, source = weights.levels.value.array, x.levels.source
    if matrix is None or matrix.ndim != 2 or source is None or not source[0].rank:
        return "FP8 kernels need a constant matrix, and an input that the model quantizes"
    if source[0].size == 0 or any(size % 16 for size in matrix.shape):
        return "FP8 kernels need sides that are multiples of 16"
    is_plain = all(s.has_positive_scale and s.levels.zero.is_all(0) for s in (x, weights))
    by_column = not weights.scale.rank or weights.scale.shape[0] == 1
    if not (is_plain and x.is_per_tensor and by_column and are_same(source[1], x.scale)):
        return "FP8 kernels need one positive scale for the input, and at most one for each column"
    return None
