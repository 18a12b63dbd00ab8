"""Converts a node whose operands hold counts, by running its converter on their buffers.

A dry run gives the true shapes of its results. The operator's rule keeps padding out of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from onnx2trt_layers import layers
from onnx2trt_layers.frontend.graph import Node
from onnx2trt_layers.layers.control import padded as pads
from onnx2trt_layers.layers.control.padded import buffer_of, cannot_pad, masked, number, places
from onnx2trt_layers.layers.math.reduce import extremes
from onnx2trt_layers.lowering.scope import Item
from onnx2trt_layers.network import Shape, Size, Value, dims, dtypes
from onnx2trt_layers.network.counts import capacities, capacity, is_counted
from onnx2trt_layers.passes.internal_nodes import ELEMENTWISE, INTERNAL
from onnx2trt_layers.passes.pad_selections import selects_by_data, trimmed_axes

Convert: TypeAlias = Callable[[Node, list[Item]], Sequence[Item]]

#: Their converters see padded values as they are.
_AWARE = ("If", "Loop", "Identity", "Shape", "Size", "Optional", "Buffer")


@dataclass(frozen=True)
class _Call:
    node: Node
    #: Inputs that are left out are None.
    inputs: list[Any]
    attributes: dict[str, Any]
    #: The true shapes of the results.
    shapes: list[Shape]
    convert: Convert

    def run(self, *leading: Value | None) -> list[Value]:
        """The converter on these, and on the buffers of the later inputs."""
        rest = [x if x is None else buffer_of(x) for x in self.inputs]
        results: Any = self.convert(self.node, [*leading, *rest[len(leading) :]])
        return list(results)

    def sizes(self, index: int, name: str) -> list[Size] | None:
        """An input, which old opsets have as an attribute."""
        given: Value | None = self.inputs[index] if index < len(self.inputs) else None
        return self.attributes.get(name) if given is None else given.sizes(name)

    def axis(self, default: int = 0) -> int:
        axis: int = self.inputs[0].axis(self.attributes.get("axis", default))
        return axis


#: Gives the buffers of a node's results.
Rule: TypeAlias = Callable[[_Call], list[Value]]


def lower_padded(
    node: Node, items: list[Item], attributes: dict[str, Any], convert: Convert, dry_run: Convert
) -> Sequence[Item]:
    if node.op in _AWARE or node.op.startswith("Sequence"):
        return convert(node, items)
    if selects_by_data(node):
        return _selection(node, items, convert)
    items = _with_lengths_as_counts(node, items)
    if node.op == "ConcatFromSequence" and isinstance(items[0], list):
        is_plain = attributes.get("new_axis") or not any(map(pads.is_padded, items[0]))
        return convert(node, items) if is_plain else [pads.joined(items[0], attributes["axis"])]
    if not any(map(pads.holds_counts, items)):
        return convert(node, items)
    is_standard = not node.domain and not any(node.subgraphs())
    trial: Any = dry_run(node, items) if is_standard and node.op in _RULES else []
    if trial and all(x.known is not None for x in trial):
        net = next(x.net for x in items if isinstance(x, Value))
        return [net.constant(x.known, x.dtype) for x in trial]
    if not trial:
        if any(map(pads.is_padded, items)):
            raise cannot_pad()
        return convert(node, [buffer_of(x) if isinstance(x, Value) else x for x in items])
    call = _Call(node, items, attributes, [x.shape for x in trial], convert)
    return list(map(pads.padded, _RULES[node.op](call), call.shapes))


def _selection(node: Node, items: list[Any], convert: Convert) -> Sequence[Item]:
    net = items[0].net
    if all(x is None or x.array is not None for x in items) and node.op != "NonMaxSuppression":
        return convert(node, items)
    key = (_selection, items[0] if node.op == "NonZero" else object())
    if key not in net.shared:  # Exporters repeat NonZero for each use of a mask.
        buffers: list[Any] = [x if x is None else buffer_of(x) for x in items]
        if node.op == "NonMaxSuppression":
            buffers[1] = masked(items[1], np.nan)
            buffers[0] = pads.fitted(buffers[0], (*buffers[1].shape[::2], 4))
        elif node.op == "NonZero" or (node.op == "Compress" and "axis" in node.attributes):
            buffers[-1] = masked(items[-1], 0)
        elif any(map(pads.is_padded, items)):
            raise cannot_pad()
        results: Any = convert(replace(node, domain=INTERNAL), buffers)
        found, *outputs = results
        axes = trimmed_axes(node)
        count = pads.new_count(found, outputs[0].shape[axes[0]])
        net.shared[key] = [
            x if axis is None else pads.padded(x, _with(x.shape, axis, count))
            for x, axis in zip(outputs, axes, strict=True)
        ]
    return list(net.shared[key])


def _with(shape: Shape, axis: int, size: Size) -> list[Size]:
    sizes = list(shape)
    sizes[axis] = size
    return sizes


def _with_lengths_as_counts(node: Node, items: list[Any]) -> list[Any]:
    """The K of a TopK and the end of a Slice may be any data, as their axis bounds them."""
    index = {"TopK": 1, "Slice": 2}.get(node.operator, len(items))
    if index >= len(items) or items[index].known is not None or items[index].size != 1:
        return items
    x, given = items[0], items[index]
    axis, step = node.attributes.get("axis", -1), 1
    if node.op == "Slice":
        axis, step = (
            default if each is None else each.constant("the axis and the step").item()
            for each, default in zip([*items[3:], None, None], (0, 1), strict=False)
        )
    if step < 0:
        return items
    size = x.shape[x.axis(axis)]
    length = layers.cast(number(x.net, size), given.dtype)
    end = layers.maximum(layers.select(given < 0, given + length, layers.minimum(given, length)), 0)
    count = x.net.constant([pads.new_count(end, capacity(size))], given.dtype)
    return [*items[:index], count, *items[index + 1 :]]


def _elementwise(call: _Call) -> list[Value]:
    inputs = list(call.inputs)
    if call.node.op in ("Div", "Mod") and pads.is_padded(inputs[1]):
        inputs[1] = pads.padded(masked(inputs[1], 1), inputs[1].shape)
    return call.run(*(x if x is None else pads.aligned(x, call.shapes[0]) for x in inputs))


def _neutral(fill: Callable[[dtypes.DType], float], call: _Call) -> list[Value]:
    if call.attributes.get("select_last_index"):
        raise cannot_pad("select_last_index cannot be found on a length that depends on data")
    return call.run(masked(call.inputs[0], fill(call.inputs[0].dtype)))


def _mean(call: _Call) -> list[Value]:
    x = call.inputs[0]
    count = x.size // dims.product(call.shapes[0]) if 0 not in call.shapes[0] else 1
    if not is_counted(count):
        return call.run()
    if not dtypes.is_float(x.dtype):
        raise cannot_pad("integers cannot be averaged over a length that depends on data")
    (mean,) = call.run(masked(x, 0))
    room, true = (layers.cast(number(x.net, n), dtypes.FLOAT32) for n in (capacity(count), count))
    return [layers.cast(layers.cast(mean, dtypes.FLOAT32) * (room / true), x.dtype)]


def _top_k(call: _Call) -> list[Value]:
    x, axis = call.inputs[0], call.axis(-1)
    worst = extremes(x.dtype)[not call.attributes.get("largest", 1)]
    k = dims.minimum(capacity(call.shapes[0][axis]), capacity(x.shape[axis]))
    return call.run(masked(x, worst), *[x.net.constant([k])] * (len(call.inputs) - 1))


def _product(call: _Call) -> list[Value]:
    return call.run(*(x if x is None else masked(x, 0) for x in call.inputs))


def _apart(leading: int, call: _Call) -> list[Value]:
    """The operator treats each item of its `leading` first axes alone."""
    tensors = [x for x in call.inputs if x is not None]
    shapes = [*(x.shape for x in tensors), *call.shapes]
    mixes_rows = call.node.op == "LayerNormalization" and call.axis(-1) == 0
    if mixes_rows or any(is_counted(*shape[leading:]) for shape in shapes):
        raise cannot_pad()
    if call.node.op == "MaxPool" and len(call.shapes) > 1 and is_counted(tensors[0].shape[1]):
        raise cannot_pad("its indices count channels, whose number depends on data")
    if call.node.op == "Resize":
        crops = call.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        for own, size in zip(tensors[0].shape, call.shapes[0], strict=True):
            if is_counted(own, size) and (crops or own != size):
                raise cannot_pad("it resizes or crops along a length that depends on data")

    def operand(x: Value) -> Value:
        if x.array is None and x.known is not None:  # The sizes of a Resize.
            return x.net.constant(capacities(x.sizes()), x.dtype)
        return masked(x, 0)

    return call.run(*(x if x is None else operand(x) for x in call.inputs))


def _from_start(buffer: Value, ends: Size | Shape) -> Value:
    """Makes negative indices count from the true `ends`, and not from those of a buffer."""
    lengths = buffer_of(buffer.net.constant(ends, buffer.dtype))
    return layers.select(buffer < 0, buffer + lengths, buffer)


def _indexed(call: _Call) -> Shape:
    data, indices = call.inputs[:2]
    first = call.attributes.get("batch_dims", 0) if call.node.op.endswith("ND") else call.axis()
    depth = indices.static(-1, "the length of an index tuple") if call.node.op.endswith("ND") else 1
    lengths: Shape = data.shape[first : first + depth]
    return lengths


def _gather(call: _Call) -> list[Value]:
    data, indices, lengths = buffer_of(call.inputs[0]), masked(call.inputs[1], 0), _indexed(call)
    if is_counted(*lengths) and (indices.array is None or np.any(indices.array < 0)):
        indices = _from_start(indices, lengths[0] if len(lengths) == 1 else lengths)
    return call.run(data, indices)


def _scatter(call: _Call) -> list[Value]:
    """The padding is written to spare slices, of which there are as many as it has."""
    data, indices, updates = call.inputs
    is_nd, net, buffer = call.node.op == "ScatterND", data.net, buffer_of(data)
    lengths, axis = _indexed(call), 0 if is_nd else call.axis()
    spare = [buffer.shape[axis], *[0] * (len(lengths) - 1)]
    given = _from_start(masked(indices, 0), lengths if is_nd else lengths[0])
    nowhere = net.constant(spare if is_nd else spare[0], indices.dtype)
    targets = masked(pads.padded(given, indices.shape), nowhere)
    shape = (*targets.shape[:-1], *buffer.shape[len(lengths) :]) if is_nd else targets.shape
    slices = dims.maximum(dims.product(targets.shape[:-1]) if is_nd else targets.shape[axis], 1)
    longer = pads.fitted(buffer, _with(buffer.shape, axis, spare[0] + slices))
    return call.run(longer, targets, pads.fitted(buffer_of(updates), shape))


def _reshape(call: _Call) -> list[Value]:
    return [buffer_of(pads.reshaped(call.inputs[0], call.shapes[0]))]


def _expand(call: _Call) -> list[Value]:
    return [layers.expand(pads.aligned(call.inputs[0], call.shapes[0]), capacities(call.shapes[0]))]


def _constant_of_shape(call: _Call) -> list[Value]:
    return call.run(call.inputs[0].net.constant(capacities(call.shapes[0])))


def _range(call: _Call) -> list[Value]:
    start, _, delta = (layers.reshape(buffer_of(x), ()) for x in call.inputs)
    return [layers.arange(start.net, capacity(call.shapes[0][0]), start.dtype) * delta + start]


def _window(buffer: Value, axis: int, start: Size, size: Size, step: Size = 1) -> Value:
    if (start, step) == (0, 1):
        return buffer
    net = buffer.net
    return pads.taken(buffer, places(net, size) * number(net, step) + number(net, start), axis)


def _slice(call: _Call) -> list[Value]:
    x, starts = call.inputs[0], call.sizes(1, "starts") or []
    axes, steps = call.sizes(3, "axes"), call.sizes(4, "steps") or [1] * len(starts)
    buffer = buffer_of(x)
    for given, start, step in zip(axes or range(len(starts)), starts, steps, strict=True):
        length = x.shape[axis := x.axis(given)]
        start = dims.minimum(dims.maximum(start, -dims.LARGEST_AXIS), dims.LARGEST_AXIS)
        start = dims.select(dims.less(start, 0), start + length, start)
        start = dims.minimum(dims.maximum(start, 0), length - dims.less(step, 0))
        buffer = _window(buffer, axis, start, call.shapes[0][axis], step)
    return [buffer]


def _split(call: _Call) -> list[Value]:
    buffer, axis = buffer_of(call.inputs[0]), call.axis()
    sizes = [shape[axis] for shape in call.shapes]
    return [_window(buffer, axis, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _tile(call: _Call) -> list[Value]:
    x = call.inputs[0]
    buffer = buffer_of(x)
    for axis, (own, size) in enumerate(zip(x.shape, call.shapes[0], strict=True)):
        if own != size:
            positions, length = places(x.net, size), number(x.net, dims.maximum(own, 1))
            buffer = pads.taken(buffer, positions - positions // length * length, axis)
    return [buffer]


def _pad(call: _Call) -> list[Value]:
    x, amounts = call.inputs[0], call.sizes(1, "pads") or []
    if call.attributes.get("mode", "constant") != "constant":
        raise cannot_pad("only a constant can pad a length that depends on data")
    fill = call.inputs[2] if len(call.inputs) > 2 else None
    if fill is None or fill.size == 0:
        fill = x.net.constant(call.attributes.get("value", 0), x.dtype)
    fill, buffer = layers.reshape(layers.cast(buffer_of(fill), x.dtype), ()), buffer_of(x)
    for given, before in zip(call.sizes(3, "axes") or range(x.rank), amounts, strict=False):
        own, size = x.shape[axis := x.axis(given)], call.shapes[0][axis]
        if before != 0 or own != size:
            positions = places(x.net, size) - number(x.net, before)
            inside = layers.along((positions > -1) & (positions < number(x.net, own)), axis, x.rank)
            buffer = layers.select(inside, pads.taken(buffer, positions, axis), fill)
    return [buffer]


def _concat(call: _Call) -> list[Value]:
    return [buffer_of(pads.joined(call.inputs, call.axis()))]


def _lowest(dtype: dtypes.DType) -> float:
    return extremes(dtype)[0]


def _for(ops: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(ops.split(), rule)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **_for("Transpose CastLike Dropout QuantizeLinear DequantizeLinear", _Call.run),
    **_for("ReduceSum ReduceSumSquare ReduceLogSum", partial(_neutral, lambda dtype: 0)),
    **_for("ReduceL1 ReduceL2 CumSum", partial(_neutral, lambda dtype: 0)),
    **_for("ReduceMax ReduceLogSumExp ArgMax Softmax LogSoftmax", partial(_neutral, _lowest)),
    **_for("ReduceMin ArgMin", partial(_neutral, lambda dtype: extremes(dtype)[1])),
    **_for("MatMul Gemm Einsum", _product),
    **_for("Conv ConvTranspose RoiAlign GridSample PRelu", partial(_apart, 1)),
    **_for("BatchNormalization InstanceNormalization LayerNormalization", partial(_apart, 1)),
    **_for("Resize AveragePool MaxPool GlobalAveragePool GlobalMaxPool", partial(_apart, 2)),
    **_for("Gather GatherND GatherElements", _gather),
    **_for("Scatter ScatterElements ScatterND", _scatter),
    **_for("Reshape Flatten Squeeze Unsqueeze", _reshape),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Pad": _pad,
    "Range": _range,
    "ReduceMean": _mean,
    "ReduceProd": partial(_neutral, lambda dtype: 1),
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "TopK": _top_k,
}
