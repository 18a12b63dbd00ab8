"""Estimates, layer by layer, what TensorRT may fuse into the kernel that computes a tensor.

Any layer that is not known to end a kernel counts as fusable.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from onnx2trt_layers.network import Network
from onnx2trt_layers.network.definition import inputs_of

_PRODUCTS = ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION")
REDUCTIONS = ("REDUCE", "SOFTMAX", "NORMALIZATION", "TOPK")
#: What comes after these starts from a tensor in memory.
_ENDS_KERNEL = (*_PRODUCTS, "POOLING", "CUMULATIVE", "SCATTER")
_RESHAPES = ("SHUFFLE", "SQUEEZE", "UNSQUEEZE", "IDENTITY")
_POINTWISE = ("ELEMENTWISE", "ACTIVATION", "PARAMETRIC_RELU", "UNARY", "CAST", "SCALE", "SELECT")
_ARITHMETIC = ("ELEMENTWISE", "SCALE", "CAST")
_HALVES = ("HALF", "BF16")
#: TensorRT spells out a reduction of fewer elements, in slices.
_SHORT = 8

Names = frozenset[str]


@dataclass(frozen=True)
class Fused:
    """What the kernel that computes a tensor may hold."""

    #: A product; and after it, a cast to 16 bits.
    product: bool = False
    narrowed: bool = False
    #: A product with several readers, which may all join it in its kernel.
    shared_product: bool = False
    #: A matrix product, and after it only arithmetic in its own type.
    linear: bool = False
    #: Whether it comes from merged attention heads; and from a matrix product after them.
    heads: bool = False
    projection: bool = False
    #: A reduction; and only a dynamic product with a column.
    reduced: bool = False
    dotted: bool = False
    #: Only a pool of one sample.
    pooled: bool = False
    #: 1 for a convolution without a bias, and 2 for that times a number.
    scaled: int = 0
    #: 1 for a convolution and sums after it, and 2 once that is divided by a number.
    divided: int = 0
    #: A computed tensor that has several readers.
    shared: bool = False
    #: Only a convolution that has several; and only a 1-D one.
    shared_convolution: bool = False
    shared_line: bool = False
    #: A step from a loop's state to its next value, which may overwrite the state.
    updated: bool = False
    #: The rows of constants that it has combined with a matrix product.
    rows: Names = frozenset()
    #: The tensors in memory that it reads: whole; in a slice of size 1; in that, broadcast.
    whole: Names = frozenset()
    thin: Names = frozenset()
    spread: Names = frozenset()

    @property
    def any_product(self) -> bool:
        return self.product or self.shared_product


def fused_after(net: Network, layer: Any, fed: list[tuple[Any, Fused]], output: Any) -> Fused:
    """For an output of `layer`, given the same for each of its inputs that holds data."""
    kind = net.kind_of(layer)
    return _with_heads(_after(net, layer, kind, fed, output), kind, fed, output)


def _after(net: Network, layer: Any, kind: str, fed: list[tuple[Any, Fused]], output: Any) -> Fused:
    tensor, first = fed[0]
    if _combines_nothing(layer, kind, tensor):  # TensorRT drops it, and fuses its neighbours.
        return replace(first, reduced=first.reduced or kind == "REDUCE")
    if kind in _ENDS_KERNEL:
        is_bare = kind in _PRODUCTS[1:] and not _has_bias(net, layer)
        is_vector = is_vector_product(layer, kind)
        is_short = is_vector and 1 < layer.get_input(0).shape[-1] < _SHORT
        is_dynamic = any(min(each.shape) < 0 for each, _ in fed)
        return replace(
            in_memory(output),
            thin=frozenset().union(*(f.whole | f.thin for _, f in fed if is_short)),
            reduced=is_vector,
            dotted=is_vector and is_dynamic and output.shape[-1] == 1,
            product=kind in _PRODUCTS,
            linear=kind == "MATRIX_MULTIPLY",
            scaled=int(is_bare),
            divided=int(kind in _PRODUCTS[1:]),
            pooled=kind == "POOLING" and output.shape[0] == 1,
        )
    if kind in _RESHAPES:
        return first
    if (
        kind == "ELEMENTWISE"
        and layer.op.name == "LESS"
        and len({t.name for t, _ in fed}) < len(fed)
    ):
        return Fused()  # The false with which other remedies wait for a tensor.
    if kind in REDUCTIONS:
        sizes = [n for axis, n in enumerate(tensor.shape) if layer.axes >> axis & 1]
        if not (min(sizes, default=0) > 0 and 1 < math.prod(sizes) < _SHORT):
            # A normalization reads its input again, and so may what follows a reduction.
            return replace(in_memory(output), shared=first.shared, reduced=kind == "REDUCE")
        if kind in ("REDUCE", "TOPK"):
            thin = first.whole | first.thin
            return Fused(whole=_part(output), thin=thin, shared=first.shared, reduced=True)
        return replace(first, spread=first.whole | first.spread, scaled=0)
    shape = tuple(output.shape)
    if kind in ("SLICE", "GATHER") and _is_thinner(tuple(tensor.shape), shape):
        return replace(first, whole=_part(output), thin=first.whole | first.thin, scaled=0)
    is_cast = kind == "CAST" and tensor.dtype.name == "FLOAT" and output.dtype.name in _HALVES
    may_spread = (f.thin for t, f in fed if f.thin and _has_fewer_ones(tuple(t.shape), shape))
    return Fused(
        product=any(fused.product for _, fused in fed),
        shared_product=any(fused.shared_product for _, fused in fed),
        narrowed=any(f.narrowed or (is_cast and f.any_product) for _, f in fed),
        linear=kind in _ARITHMETIC
        and any(f.linear and (t.dtype, tuple(t.shape)) == (output.dtype, shape) for t, f in fed),
        rows=frozenset().union(
            *(fused.rows for _, fused in fed), constant_rows(layer, fed) if first.linear else ()
        ),
        scaled=2 if first.scaled == 1 and len(fed) == 1 and _is_scaling(layer, kind) else 0,
        divided=_divided(layer, kind, fed),
        shared=any(fused.shared for _, fused in fed),
        updated=any(fused.updated for _, fused in fed),
        reduced=any(fused.reduced and tuple(t.shape) == shape for t, fused in fed),
        whole=frozenset().union(*(fused.whole for _, fused in fed)),
        thin=frozenset().union(*(fused.thin for _, fused in fed)),
        spread=frozenset().union(*(fused.spread for _, fused in fed), *may_spread),
    )


def constant_rows(layer: Any, fed: list[tuple[Any, Fused]]) -> Names:
    """Gives the layer's inputs that are neither `fed` nor single numbers."""
    rows = (tensor.name for tensor in inputs_of(layer).values() if set(tensor.shape) - {1})
    return frozenset(rows).difference(tensor.name for tensor, _ in fed)


def _part(output: Any) -> Names:
    """Stands for a tensor that is made of slices, and may be sliced and broadcast in its turn."""
    return frozenset([f"part {output.name}"])


def _combines_nothing(layer: Any, kind: str, tensor: Any) -> bool:
    if kind == "POOLING":
        return set(layer.window_size_nd) == set(layer.stride_nd) == {1}
    return kind == "REDUCE" and all(
        n == 1 for i, n in enumerate(tensor.shape) if layer.axes >> i & 1
    )


def _divided(layer: Any, kind: str, fed: list[tuple[Any, Fused]]) -> int:
    before, op = max(fused.divided for _, fused in fed), kind == "ELEMENTWISE" and layer.op.name
    if op == "DIV" and before and len(fed) == 1 and set(layer.get_input(1).shape) == {1}:
        return 2
    return before if op in ("SUM", "SUB") else 0


def _with_heads(fused: Fused, kind: str, fed: list[tuple[Any, Fused]], output: Any) -> Fused:
    """TensorRT moves the transpose that merges heads down past products and normalizations."""
    tensor, first = fed[0]
    merges = kind == "SHUFFLE" and first.product and len(tensor.shape) == 4 > len(output.shape) > 1
    heads = kind not in (*_PRODUCTS[1:], "POOLING") and (merges or any(f.heads for _, f in fed))
    if kind == "MATRIX_MULTIPLY":
        return replace(fused, heads=heads, projection=heads)
    is_kept = fused.product and kind not in _RESHAPES and any(f.projection for _, f in fed)
    return replace(fused, heads=heads, projection=is_kept)


def is_vector_product(layer: Any, kind: str) -> bool:
    """TensorRT may compute it as a reduction, in one kernel with its neighbours."""
    return kind == "MATRIX_MULTIPLY" and 1 in tuple(layer.get_output(0).shape)[-2:]


def ends_in_normalized_line(net: Network) -> bool:
    """Whether an output's kernel normalizes the result of a 1-D convolution or pool."""
    outputs = [net.definition.get_output(index) for index in range(net.definition.num_outputs)]
    last = _producers(net, outputs, (*_RESHAPES, *_POINTWISE))
    normalized = [layer.get_input(0) for layer in last if net.kind_of(layer) == "NORMALIZATION"]
    return any(
        net.kind_of(layer) in (*_PRODUCTS[1:], "POOLING")
        and tuple(layer.get_output(0).shape)[3:] == (1,)
        for layer in _producers(net, normalized, _RESHAPES)
    )


def follows_convolution(net: Network, tensor: Any) -> bool:
    """Tells whether a convolution computes some of an image, so that its channels lie last."""
    sources = _producers(net, [tensor], (*_POINTWISE, "CONCATENATION", "POOLING", "RESIZE"))
    images = (layer for layer in sources if set(tuple(layer.get_output(0).shape)[2:]) != {1})
    return any(net.kind_of(layer) in _PRODUCTS[1:] for layer in images)


def may_take_slices(layer: Any, kind: str) -> bool:
    """Tells whether it is a reduction along an axis that is short, at least in some profile."""
    sizes = enumerate(layer.get_input(0).shape) if kind in REDUCTIONS else ()
    return any(size < _SHORT and size != 1 for axis, size in sizes if layer.axes >> axis & 1)


def state_updates(net: Network, layers: Iterable[Any]) -> dict[str, set[str]]:
    """By tensor, the states of loops whose next values follow from it element by element."""
    found, layers = defaultdict[str, set[str]](set), list(layers)
    written = [layer.get_input(2) for layer in layers if net.kind_of(layer) == "SCATTER"]
    # A kernel that ends in a scatter overwrites no state.
    scattered = {layer.name for layer in _producers(net, written, _RESHAPES)}
    for recurrence in (layer for layer in layers if net.kind_of(layer) == "RECURRENCE"):
        state, waiting = recurrence.get_output(0).name, [*inputs_of(recurrence).values()][1:]
        if any(layer.name in scattered for layer in _producers(net, waiting, _RESHAPES)):
            continue
        while waiting:
            layer = net.producers.get(name := waiting.pop().name)
            if layer and state not in found[name] and net.kind_of(layer) in _RESHAPES + _POINTWISE:
                waiting += inputs_of(layer).values()
                found[name].update([state] if net.kind_of(layer) in _POINTWISE else ())
    return found


def _producers(net: Network, tensors: list[Any], through: tuple[str, ...]) -> Iterator[Any]:
    """The layers that compute `tensors`, looking past those of the kinds `through`."""
    waiting, seen = list(tensors), set()
    while waiting:
        layer = net.producers.get(waiting.pop().name)
        if layer is None or layer.name in seen:
            continue
        seen.add(layer.name)
        if net.kind_of(layer) in through:
            waiting += inputs_of(layer).values()
        else:
            yield layer


def in_memory(tensor: Any) -> Fused:
    return Fused(whole=frozenset([tensor.name]))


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
