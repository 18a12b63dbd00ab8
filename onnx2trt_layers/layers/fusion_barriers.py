"""Stops TensorRT from fusing layers: where a known fault would follow, and where a repair says so.

It works on the finished network, so it holds whichever builders made the layers. Any layer that is
not known to end a kernel counts as fusable.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2trt_layers.limits import MAX_RANK
from onnx2trt_layers.network import Network
from onnx2trt_layers.network.definition import LONGEST_LABEL
from onnx2trt_layers.target import faults
from onnx2trt_layers.target.faults.entry import Fault

_PRODUCTS = ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION")
_REDUCTIONS = ("REDUCE", "SOFTMAX", "NORMALIZATION", "TOPK")
#: What comes after these starts from a tensor in memory.
_ENDS_KERNEL = (*_PRODUCTS, "POOLING", "CUMULATIVE", "SCATTER")
_RESHAPES = ("SHUFFLE", "SQUEEZE", "UNSQUEEZE", "IDENTITY")
#: They take no other input, or none that holds data.
_LEFT_ALONE = (
    "SHAPE",
    "RECURRENCE",
    "ITERATOR",
    "LOOP_OUTPUT",
    "CONDITIONAL_INPUT",
    "CONDITIONAL_OUTPUT",
)
_HALVES = ("HALF", "BF16")
_FLOATS = ("FLOAT", *_HALVES)
#: TensorRT spells out a reduction of fewer elements, in slices.
_SHORT = 8

_NEED_A_COPY = (
    faults.SLICE_IN_REDUCTION,
    faults.SHARED_BEFORE_RESIZE,
    faults.JOINED_SOFTMAX,
    faults.STRIDED_REDUCTION,
    faults.CONV1D_AFTER_PRODUCT,
)

Names = frozenset[str]


@dataclass(frozen=True)
class _Fused:
    """What the kernel that computes a tensor may hold."""

    #: A product; and after it, a cast to 16 bits.
    product: bool = False
    narrowed: bool = False
    #: Whether it comes from merged attention heads; and from a matrix product after them.
    heads: bool = False
    projection: bool = False
    #: A dynamic reduction.
    reduced: bool = False
    #: Only a pool of one sample.
    pooled: bool = False
    #: 1 for a convolution without a bias, and 2 for that times a number.
    scaled: int = 0
    #: A computed tensor that has several readers.
    shared: bool = False
    #: The tensors in memory that it reads: whole; in a slice of size 1; in that, broadcast.
    whole: Names = frozenset()
    thin: Names = frozenset()
    spread: Names = frozenset()


def add_barriers(net: Network) -> None:
    layers = {layer.name: layer for layer in net.producers.values()}.values()
    inputs = {layer.name: _data_inputs(net, layer) for layer in layers}
    readers = Counter(name for fed in inputs.values() for name in {t.name for t in fed.values()})
    unfused = {label[-LONGEST_LABEL:] for label in net.settings.unfused}
    known: dict[str, _Fused] = {}
    for layer in layers:
        kind, fed = _kind(net, layer), []
        for index, tensor in inputs[layer.name].items():
            fused = known.get(tensor.name) or _in_memory(tensor)
            is_asked = tensor.name in known and net.producers[tensor.name].metadata in unfused
            fault = net.target.first_fault(_risks(net, layer, kind, tensor, fused))
            if is_asked or fault:
                barrier = _copied if is_asked or fault in _NEED_A_COPY else _awaited
                with net.labelled(layer.metadata):
                    tensor = barrier(net, tensor)
                layer.set_input(index, tensor)
                fused = _in_memory(tensor)
            fed.append((tensor, fused))
        for output in map(layer.get_output, range(layer.num_outputs)) if fed else ():
            fused = _with_heads(_after(net, layer, kind, fed, output), kind, fed, output)
            if readers[output.name] + output.is_network_output > 1:  # A product's kernel ends here.
                is_computed = output.name not in fused.whole
                fused = replace(
                    fused, product=False, narrowed=False, shared=fused.shared or is_computed
                )
            known[output.name] = fused


def _data_inputs(net: Network, layer: Any) -> dict[int, Any]:
    if _kind(net, layer) in _LEFT_ALONE:
        return {}
    tensors = enumerate(map(layer.get_input, range(layer.num_inputs)))
    return {i: t for i, t in tensors if t is not None and net.sources(t) - net.sizes.inputs_read}


def _risks(net: Network, layer: Any, kind: str, tensor: Any, fused: _Fused) -> dict[Fault, bool]:
    """Which faults may follow if `layer` is fused with what computes its input `tensor`."""
    if kind == "CAST" and tensor.dtype.name in _FLOATS:
        to = layer.get_output(0).dtype.name
        return {
            faults.CAST_AFTER_PRODUCT: fused.product and (fused.narrowed or to not in _FLOATS),
            faults.CAST_OF_SCALED_CONVOLUTION: fused.scaled == 2,
        }
    if kind in _REDUCTIONS:
        return {faults.SLICE_IN_REDUCTION: bool(fused.spread & fused.whole)}
    if kind == "RESIZE":
        return {faults.SHARED_BEFORE_RESIZE: fused.shared and layer.name in net.facts.shrinking}
    if kind == "SHUFFLE":
        return {faults.TRANSPOSED_PROJECTION: fused.projection and _swaps_last_axes(layer, tensor)}
    if kind == "MATRIX_MULTIPLY" and len(tensor.shape) == 3 and tensor.shape[0] < 0:
        source = net.producers.get(tensor.name)
        is_data = all(net.sources(layer.get_input(index)) for index in (0, 1))
        is_transposed = (
            is_data
            and source is not None
            and _kind(net, source) == "SHUFFLE"
            and _swaps_last_axes(source, source.get_input(0))
        )
        return {faults.CONV1D_AFTER_PRODUCT: is_transposed and net.facts.has_1d_convolutions}
    if kind == "SLICE" and fused.reduced:
        is_fed = layer.num_inputs > 3 and layer.get_input(3) is not None
        return {faults.STRIDED_REDUCTION: is_fed or any(abs(step) > 1 for step in layer.stride)}
    if kind == "CONCATENATION" and layer.axis == 0 and tensor.shape[0] < 0:
        source = net.producers.get(tensor.name)
        if source is not None and _kind(net, source) == "SOFTMAX":
            return {faults.JOINED_SOFTMAX: source.axes == 1}
    return {faults.PADDED_POOL: fused.pooled and _adds_a_border(layer, kind)}


def _adds_a_border(layer: Any, kind: str) -> bool:
    if kind == "CONCATENATION":
        return bool(layer.axis > 1)
    return kind == "PADDING" or (kind == "SLICE" and layer.mode.name == "FILL")


def _after(
    net: Network, layer: Any, kind: str, fed: list[tuple[Any, _Fused]], output: Any
) -> _Fused:
    tensor, first = fed[0]
    if kind in _ENDS_KERNEL:
        is_bare = kind in _PRODUCTS[1:] and not _has_bias(net, layer)
        return replace(
            _in_memory(output),
            product=kind in _PRODUCTS,
            scaled=int(is_bare),
            pooled=kind == "POOLING" and output.shape[0] == 1,
        )
    if kind in _RESHAPES:
        return first
    if (
        kind == "ELEMENTWISE"
        and layer.op.name == "LESS"
        and len({t.name for t, _ in fed}) < len(fed)
    ):
        return _Fused()  # The false with which other remedies wait for a tensor.
    if kind in _REDUCTIONS:
        sizes = [n for axis, n in enumerate(tensor.shape) if layer.axes >> axis & 1]
        if not (min(sizes, default=0) > 0 and 1 < math.prod(sizes) < _SHORT):
            # A normalization reads its input again, and so may what follows a reduction.
            is_reduced = kind == "REDUCE" and min(tensor.shape) < 0
            return replace(_in_memory(output), shared=first.shared, reduced=is_reduced)
        if kind in ("REDUCE", "TOPK"):
            return _Fused(thin=first.whole | first.thin, shared=first.shared)
        return replace(first, spread=first.whole | first.spread, scaled=0)
    shape = tuple(output.shape)
    if kind in ("SLICE", "GATHER") and _is_thinner(tuple(tensor.shape), shape):
        return replace(first, whole=frozenset(), thin=first.whole | first.thin, scaled=0)
    is_cast = kind == "CAST" and tensor.dtype.name == "FLOAT" and output.dtype.name in _HALVES
    may_spread = (f.thin for t, f in fed if f.thin and _has_fewer_ones(tuple(t.shape), shape))
    return _Fused(
        product=any(fused.product for _, fused in fed),
        narrowed=any(fused.narrowed or (fused.product and is_cast) for _, fused in fed),
        scaled=2 if first.scaled == 1 and len(fed) == 1 and _is_scaling(layer, kind) else 0,
        shared=any(fused.shared for _, fused in fed),
        reduced=any(fused.reduced and tuple(t.shape) == shape for t, fused in fed),
        whole=frozenset().union(*(fused.whole for _, fused in fed)),
        thin=frozenset().union(*(fused.thin for _, fused in fed)),
        spread=frozenset().union(*(fused.spread for _, fused in fed), *may_spread),
    )


def _with_heads(fused: _Fused, kind: str, fed: list[tuple[Any, _Fused]], output: Any) -> _Fused:
    """TensorRT moves the transpose that merges heads down past products and normalizations."""
    tensor, first = fed[0]
    merges = (
        kind == "SHUFFLE" and first.product and (len(tensor.shape), len(output.shape)) == (4, 3)
    )
    heads = kind not in (*_PRODUCTS[1:], "POOLING") and (merges or any(f.heads for _, f in fed))
    if kind == "MATRIX_MULTIPLY":
        return replace(fused, heads=heads, projection=heads)
    is_kept = fused.product and kind not in _RESHAPES and any(f.projection for _, f in fed)
    return replace(fused, heads=heads, projection=is_kept)


def _swaps_last_axes(layer: Any, tensor: Any) -> bool:
    return len(tensor.shape) == 3 and tensor.shape[0] != 1 and layer.first_transpose[2] != 2


def _in_memory(tensor: Any) -> _Fused:
    return _Fused(whole=frozenset([tensor.name]))


def _is_thinner(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    return len(after) < len(before) or after.count(1) > before.count(1)


def _has_fewer_ones(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    return after.count(1) < before.count(1)


def _has_bias(net: Network, layer: Any) -> bool:
    return (layer.name, "bias") in net.weights.unreadable or bool(
        layer.bias is not None and layer.bias.size
    )


def _is_scaling(layer: Any, kind: str) -> bool:
    if kind != "ELEMENTWISE" or layer.op.name != "PROD":
        return False
    return any(set(layer.get_input(index).shape) == {1} for index in (0, 1))


def _kind(net: Network, layer: Any) -> str:
    return str(net.trt.ILayer.type.fget(layer).name)


def _copied(net: Network, tensor: Any) -> Any:
    """The same elements, scattered over themselves: a kernel that fuses with nothing."""
    shape = tuple(tensor.shape)
    if (
        tensor.dtype.name not in (*_FLOATS, "INT32", "INT64")
        or len(shape) >= MAX_RANK
        or 0 in shape
    ):
        return tensor
    axes, rows = (net.constant_tensor(np.zeros(sizes, np.int32)) for sizes in ([1], [1, 1]))
    row = net.output_of(net.layer("unsqueeze", tensor, axes))
    scattered = net.output_of(net.layer("scatter", row, rows, row, net.trt.ScatterMode.ND))
    return net.output_of(net.layer("squeeze", scattered, axes))


def _awaited(net: Network, tensor: Any) -> Any:
    """The same floats, less a zero that is known only once they all are.

    That ends the kernel of a product, and costs nothing: it fuses with what follows.
    """
    trt, rank = net.trt, len(tensor.shape)
    place = [0] * rank, [1] * rank, [1] * rank
    corner = (
        net.output_of(net.layer("slice", tensor, *place, mode=trt.SampleMode.FILL))
        if rank
        else tensor
    )
    never = net.output_of(net.layer("elementwise", corner, corner, trt.ElementWiseOperation.LESS))
    zero = net.output_of(net.layer("cast", never, tensor.dtype))
    return net.output_of(net.layer("elementwise", tensor, zero, trt.ElementWiseOperation.SUB))
