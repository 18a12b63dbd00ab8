"""Operators that become a shuffle layer."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, NeedsConstant
from onnx2trt_layers.lowering import Ints, Sizes, converter
from onnx2trt_layers.network import Dim, Network, Size, Value, dims


@converter("Reshape")
def reshape(net: Network, data: Value, shape: Sizes, *, allowzero: int = 0) -> Value:
    if shape.count(-1) > 1:
        raise Invalid(f"the shape {shape} has more than one -1")
    sizes = []
    for axis, size in enumerate(shape):
        net.require_at_least(size, -1, f"the shape {shape} has a size below -1")
        if not allowzero and axis >= data.rank:
            net.require(
                1 - dims.equal(size, 0), f"the shape {shape} copies an axis that is not there"
            )
        elif not allowzero:
            size = dims.select(dims.equal(size, 0), data.shape[axis], size)
        sizes.append(size)
    inferred = [dims.equal(size, -1) for size in sizes]
    if any(flag != 0 for flag in inferred):
        others = dims.product(
            dims.select(flag, 1, size) for flag, size in zip(inferred, sizes, strict=True)
        )
        reason = f"the -1 in {shape} is ambiguous beside an empty axis"
        net.require(dims.at_most(sum(inferred), dims.minimum(others, 1)), reason)
        rest = data.size // (others if -1 in sizes else dims.maximum(others, 1))
        sizes = [dims.select(flag, rest, size) for flag, size in zip(inferred, sizes, strict=True)]
    return layers.reshape(data, sizes)


@converter("Transpose")
def transpose(net: Network, data: Value, *, perm: list[int] | None = None) -> Value:
    return layers.transpose(data, range(data.rank)[::-1] if perm is None else perm)


@converter("Flatten")
def flatten(net: Network, data: Value, *, axis: int) -> Value:
    split = axis if axis == data.rank else data.axis(axis)
    return layers.reshape(
        data, [dims.product(data.shape[:split]), dims.product(data.shape[split:])]
    )


@converter("Squeeze")
def squeeze(net: Network, data: Value, axes: Ints | None = None) -> Value:
    if not axes:
        for size in data.shape:
            if isinstance(size, Dim) and dims.equal(size, 1) != 0:
                reason = f"without axes, the result's rank depends on whether {size} is 1"
                raise NeedsConstant(reason, net.sizes.sources(size))
        axes = [axis for axis, size in enumerate(data.shape) if size == 1]
    return layers.squeeze(data, sorted({data.axis(axis) for axis in axes}))


@converter("Unsqueeze")
def unsqueeze(net: Network, data: Value, axes: Ints) -> Value:
    return layers.unsqueeze(data, axes)


def _image_shape(x: Value, blocksize: int, mode: str) -> tuple[Size, ...]:
    if x.rank != 4:
        raise Invalid(f"the input must have rank 4, not {x.rank}")
    if blocksize < 1:
        raise Invalid(f"blocksize {blocksize} must be positive")
    if mode not in ("DCR", "CRD"):
        raise Invalid(f"mode '{mode}' is not DCR or CRD")
    return x.shape


@converter("DepthToSpace")
def depth_to_space(net: Network, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    n, c, h, w = _image_shape(x, blocksize, mode)
    b, depth = blocksize, c // blocksize**2
    if mode == "DCR":
        moved = layers.transpose(layers.reshape(x, [n, b, b, depth, h, w]), [0, 3, 4, 1, 5, 2])
    else:
        moved = layers.transpose(layers.reshape(x, [n, depth, b, b, h, w]), [0, 1, 4, 2, 5, 3])
    return layers.reshape(moved, [n, depth, h * b, w * b])


@converter("SpaceToDepth")
def space_to_depth(net: Network, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    n, c, h, w = _image_shape(x, blocksize, mode)
    b = blocksize
    blocks = layers.reshape(x, [n, c, h // b, b, w // b, b])
    moved = layers.transpose(blocks, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return layers.reshape(moved, [n, c * b * b, h // b, w // b])
