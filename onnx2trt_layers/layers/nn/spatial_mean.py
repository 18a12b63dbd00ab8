"""The mean of each channel of an image, as global pools and normalizations need it."""

from onnx2trt_layers.layers.elementwise.cast import cast, widened
from onnx2trt_layers.layers.math.matmul import matmul
from onnx2trt_layers.layers.math.reduce import reduce
from onnx2trt_layers.layers.movement.shuffle import channels_last, reshape
from onnx2trt_layers.layers.movement.slice import expand, narrow
from onnx2trt_layers.network import Size, Value, dims, dtypes

SPATIAL_MEAN = "spatial mean"

_LONGEST_RUN = 256
#: With one row, TensorRT would make the product a reduction again.
_ROWS = 8
_FEW_PIXELS, _SMALL = 128, 2**21


def spatial_mean(x: Value) -> Value:
    """From [N, C, *spatial] to [N, C, 1, ...]."""
    if x.rank > 3 and x.dtype in dtypes.HALVES and x.known is None and 0 not in x.shape:
        pixels, elements = (dims.bounds(n)[1] for n in (dims.product(x.shape[2:]), x.size))
        gains = pixels >= _FEW_PIXELS and elements >= _SMALL and x.net.facts.has_convolutions
        gains &= dims.bounds(_runs(list(x.shape[2:]))[0])[1] >= 2 * _ROWS
        forms = {"product": mean_by_product} if dims.bounds(x.size)[0] > 0 else {}
        if form := x.net.choose_by_speed(SPATIAL_MEAN, forms, "product" if gains else None):
            return cast(form(x), x.dtype)
    return reduce("AVG", x, range(2, x.rank), keep=True)


def mean_by_product(x: Value) -> Value:
    """In float32. The reduce layer is slow on channels that lie last, as convolutions' do."""
    net, (batch, channels, *spatial) = x.net, x.shape
    run, runs = _runs(spatial)
    share = cast(1 / net.constant(run, dtypes.FLOAT32), x.dtype)
    pixels = reshape(channels_last(x), [batch * runs, run, channels])
    means = narrow(matmul(expand(share, [1, _ROWS, run]), pixels), 1, 0, 1)
    mean = reduce("AVG", widened(reshape(means, [batch, runs, channels])), [1])
    # The share was rounded to 16 bits.
    return reshape(mean / (widened(share) * run), [batch, channels, *[1] * len(spatial)])


def _runs(spatial: list[Size]) -> tuple[Size, Size]:
    """The pixels that one sum takes, and how many sums there are."""
    pixels = dims.product(spatial)
    if not isinstance(pixels, int):
        return spatial[-1], dims.product(spatial[:-1])
    divisors = [n for n in range(1, _LONGEST_RUN + 1) if pixels % n == 0]
    run = max(divisors, key=lambda n: n * (1 if n % 8 else 4))
    return run, pixels // run
