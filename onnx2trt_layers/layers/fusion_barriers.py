"""Stops TensorRT from fusing layers: where a known fault would follow, and where a repair says so.

It works on the finished network, so it holds whichever builders made the layers.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from onnx2trt_layers.layers.fused_kernels import (
    REDUCTIONS,
    Fused,
    constant_rows,
    ends_in_normalized_line,
    fused_after,
    in_memory,
    is_vector_product,
    may_take_slices,
    state_updates,
)
from onnx2trt_layers.limits import MAX_RANK
from onnx2trt_layers.network import Network, Value
from onnx2trt_layers.network.definition import LONGEST_LABEL, inputs_of
from onnx2trt_layers.network.facts import Barrier
from onnx2trt_layers.target import faults
from onnx2trt_layers.target.faults.entry import Fault

#: They take no other input, or none that holds data.
_LEFT_ALONE = (
    "SHAPE",
    "RECURRENCE",
    "ITERATOR",
    "LOOP_OUTPUT",
    "CONDITIONAL_INPUT",
    "CONDITIONAL_OUTPUT",
    "ATTENTION_INPUT",
    "ATTENTION_OUTPUT",
    "KV_CACHE_UPDATE",
)
_FLOATS = ("FLOAT", "HALF", "BF16")

_NEED_A_COPY = (
    faults.SLICE_IN_REDUCTION,
    faults.RECOMPUTED_STATE,
    faults.SHARED_BEFORE_RESIZE,
    faults.JOINED_SOFTMAX,
    faults.STRIDED_REDUCTION,
    faults.CONV1D_AFTER_PRODUCT,
    faults.SCALED_DOT_PRODUCT,
    faults.SHARED_CONV1D,
    faults.JOINED_CONV3D,
    faults.PADDED_BATCH,
    faults.JOINED_SHARED_CONVOLUTION,
)


def add_barriers(net: Network) -> None:
    net.facts.ends_in_normalized_line = ends_in_normalized_line(net)
    layers = net.added_layers()
    inputs = {layer.name: _data_inputs(net, layer) for layer in layers}
    readers = Counter(
        name
        for layer in _used(net, layers)
        for name in {t.name for t in inputs[layer.name].values()}
    )
    unfused = {label[-LONGEST_LABEL:] for label in net.attempt.unfused}
    shared_inputs = {name for name, count in readers.items() if count > 1} - net.producers.keys()
    # For convolutions, TensorRT computes a copy of an input with its channels last.
    known = {
        name: Fused(whole=frozenset([name]), shared=net.facts.has_convolutions)
        for name in shared_inputs
    }
    updates = state_updates(net, layers)
    for layer in layers:
        kind, fed = net.kind_of(layer), []
        # A slice that only leaves its loop, as a recurrent cell's does, is written once.
        is_slice = kind == "SLICE" and readers[layer.get_output(0).name] > 0
        for index, tensor in inputs[layer.name].items():
            fused = known.get(tensor.name) or in_memory(tensor)
            # No node makes an input, so there the reader is cut off.
            owner = net.producers.get(tensor.name, layer)
            is_asked = tensor.name in known and owner.metadata in unfused
            risks = {
                faults.RECOMPUTED_STATE: fused.updated
                and (is_slice or may_take_slices(layer, kind))
            }
            fault = net.target.first_fault(risks | _risks(net, layer, kind, tensor, fused))
            copy, wait = (Barrier(layer.metadata, kind, index, copies) for copies in (True, False))
            copies = is_asked or fault in _NEED_A_COPY or copy in net.attempt.barriers
            if copies or fault or (wait in net.attempt.barriers and tensor.dtype.name in _FLOATS):
                net.facts.barriers.update([copy if copies else wait] if fault else [])
                with net.labelled(layer.metadata):
                    tensor = (_copied if copies else awaited)(net, tensor)
                layer.set_input(index, tensor)
                fused = in_memory(tensor)
            if _activates_linear_layer(layer, kind, fused) and net.target.has(
                faults.BIAS_BEFORE_ACTIVATION
            ):
                with net.labelled(layer.metadata):
                    layer.set_input(index, _negated_twice(net, tensor))
            fed.append((tensor, fused))
        for output in map(layer.get_output, range(layer.num_outputs)) if fed else ():
            fused = fused_after(net, layer, fed, output)
            if fused.whole & updates[output.name]:
                fused = replace(fused, updated=True)
            if readers[output.name] + output.is_network_output > 1:  # A product's kernel ends here.
                is_computed = output.name not in fused.whole or kind in ("NORMALIZATION", "SOFTMAX")
                is_line = kind == "CONVOLUTION" and tuple(output.shape)[3:] == (1,)
                fused = replace(
                    fused,
                    product=False,
                    narrowed=False,
                    shared_product=fused.any_product,
                    shared=fused.shared or is_computed,
                    shared_convolution=fused.product and net.facts.has_convolutions,
                    shared_line=is_line and net.facts.has_1d_windows,
                )
            known[output.name] = fused


def _used(net: Network, layers: Collection[Any]) -> list[Any]:
    """All but the shuffles that were made only to be measured, or for nothing."""
    readers = [layer for layer in layers if net.kind_of(layer) != "SHAPE"]
    read = {tensor.name for layer in readers for tensor in inputs_of(layer).values()}
    return [
        layer
        for layer in readers
        if net.kind_of(layer) != "SHUFFLE"
        or layer.get_output(0).name in read
        or layer.get_output(0).is_network_output
    ]


def _data_inputs(net: Network, layer: Any) -> dict[int, Any]:
    if net.kind_of(layer) in _LEFT_ALONE:
        return {}
    return {i: t for i, t in inputs_of(layer).items() if net.sources(t) - net.sizes.inputs_read}


def _risks(net: Network, layer: Any, kind: str, tensor: Any, fused: Fused) -> dict[Fault, bool]:
    """Which faults may follow if `layer` is fused with what computes its input `tensor`."""
    if kind == "CAST" and tensor.dtype.name in _FLOATS:
        to = layer.get_output(0).dtype.name
        is_truncated = to not in _FLOATS and fused.any_product
        return {
            faults.CAST_AFTER_PRODUCT: is_truncated or fused.narrowed,
            faults.CAST_OF_SCALED_CONVOLUTION: fused.scaled == 2,
        }
    if kind in ("ELEMENTWISE", "SCALE"):
        has_constant = len(_data_inputs(net, layer)) == 1
        is_scaling = kind == "SCALE" or (layer.op.name == "PROD" and has_constant)
        return {
            faults.DIVIDED_CONVOLUTION: fused.divided == 2 and is_scaling,
            faults.SCALED_DOT_PRODUCT: fused.dotted,
            faults.REPEATED_BIAS: has_constant
            and fused.any_product
            and bool(fused.rows & constant_rows(layer, [(tensor, fused)])),
            faults.BIAS_BY_SAMPLE: fused.divided == 1 and _adds_by_sample(layer, kind, tensor),
            faults.SHARED_CONV1D: fused.shared_line and has_constant and len(tensor.shape) == 4,
        }
    if kind in REDUCTIONS or (is_vector_product(layer, kind) and fused.spread & fused.whole):
        return {faults.SLICE_IN_REDUCTION: bool(fused.spread & fused.whole)}
    if kind == "RESIZE":
        return {faults.SHARED_BEFORE_RESIZE: fused.shared and layer.name in net.facts.shrinking}
    if kind == "SHUFFLE":
        rank = len(tensor.shape)
        is_row = rank > 4 and fused.product and tensor.shape[-2] == 1
        return {
            faults.TRANSPOSED_PROJECTION: fused.projection and _transposes_batch(layer, tensor),
            faults.TRANSPOSED_ROWS: is_row and _moves_last_axis(layer, rank),
        }
    if kind == "MATRIX_MULTIPLY" and _is_transposed_matrix(net, tensor):
        is_data = all(net.sources(layer.get_input(index)) for index in (0, 1))
        is_dynamic_batch = len(tensor.shape) == 3 and tensor.shape[0] < 0
        return {
            faults.CONV1D_AFTER_PRODUCT: is_data and is_dynamic_batch and net.facts.has_1d_windows,
            faults.NORMALIZED_CONV1D: net.facts.ends_in_normalized_line,
        }
    if kind == "SLICE" and fused.reduced:
        is_fed = layer.num_inputs > 3 and layer.get_input(3) is not None
        return {faults.STRIDED_REDUCTION: is_fed or not set(layer.stride) <= {0, 1}}
    if kind == "CONCATENATION" and layer.axis == 0 and tensor.shape[0] < 0:
        source = net.producers.get(tensor.name)
        if source is not None and net.kind_of(source) == "SOFTMAX":
            return {faults.JOINED_SOFTMAX: source.axes == 1}
    if not _adds_a_border(layer, kind):
        return {}
    is_joined, rank = kind == "CONCATENATION", len(tensor.shape)
    is_filled = kind == "SLICE" and layer.num_inputs > 4  # Zeros become the next layer's padding.
    return {
        faults.PADDED_POOL: fused.pooled,
        faults.PADDED_BATCH: fused.product
        and kind == "SLICE"
        and layer.name in net.facts.padded_batches,
        faults.JOINED_CONV3D: fused.product and rank == 5 and (is_joined or is_filled),
        faults.JOINED_SHARED_CONVOLUTION: fused.shared_convolution
        and rank > 3
        and (is_joined or _grows_sides(layer, tensor)),
    }


def _activates_linear_layer(layer: Any, kind: str, fused: Fused) -> bool:
    """Whether TensorRT may take it for the activation of a linear layer, or for a step of one."""
    if not fused.linear or kind not in ("ACTIVATION", "UNARY"):
        return False
    function = (layer.op if kind == "UNARY" else layer.type).name
    is_in_gelu = fused.shared_product and function in ("ERF", "TANH")
    return is_in_gelu or function in ("RELU", "GELU_ERF", "GELU_TANH")


def _adds_by_sample(layer: Any, kind: str, images: Any) -> bool:
    """Whether it adds one number to each of several images."""
    if kind != "ELEMENTWISE" or layer.op.name not in ("SUM", "SUB") or len(images.shape) < 3:
        return False
    shapes = (tuple(t.shape) for t in inputs_of(layer).values() if t.name != images.name)
    return any(batch != 1 and set(rest) == {1} for batch, *rest in shapes)


def _grows_sides(layer: Any, tensor: Any) -> bool:
    sides = zip(tuple(tensor.shape)[2:], tuple(layer.get_output(0).shape)[2:], strict=True)
    return any(after > before for before, after in sides)


def _adds_a_border(layer: Any, kind: str) -> bool:
    if kind == "CONCATENATION":
        return bool(layer.axis > 1)
    return kind == "PADDING" or (kind == "SLICE" and layer.mode.name == "FILL")


def _is_transposed_matrix(net: Network, tensor: Any) -> bool:
    source, rank = net.producers.get(tensor.name), len(tensor.shape)
    if source is None or net.kind_of(source) != "SHUFFLE" or rank not in (2, 3):
        return False
    return len(source.get_input(0).shape) == rank and _moves_last_axis(source, rank)


def _transposes_batch(shuffle: Any, tensor: Any) -> bool:
    """Tells whether it puts the features of a batch first. They may come as one matrix."""
    rank, shape = len(tensor.shape), shuffle.get_output(0).shape
    if rank == 2 < len(shape):
        return bool(shape[0] != 1 and shuffle.second_transpose[1] == len(shape) - 1)
    return rank == 3 and tensor.shape[0] != 1 and _moves_last_axis(shuffle, rank)


def _moves_last_axis(shuffle: Any, rank: int) -> bool:
    return bool(shuffle.first_transpose[rank - 1] != rank - 1)


def in_own_kernel(x: Value) -> Value:
    """Gives the same elements, which are written to memory before anything reads them."""
    return x.net.wrap(_copied(x.net, x.tensor), x.dtype, x.shape)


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


def _negated_twice(net: Network, tensor: Any) -> Any:
    """The same floats in the same kernel, where TensorRT no longer sees a pattern."""
    if net.target.documented_types and tensor.dtype.name == "BF16":  # It has no such negation.
        return awaited(net, tensor)
    for _ in range(2):
        tensor = net.output_of(net.layer("unary", tensor, net.trt.UnaryOperation.NEG))
    return tensor


def awaited(net: Network, tensor: Any) -> Any:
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
