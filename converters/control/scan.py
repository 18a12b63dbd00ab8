"""Scan, and its batched form of opset 8."""

from collections.abc import Sequence

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.control.loop import MAX_UNROLLED_TRIPS, Along, scan, valid_steps
from onnx2trt_layers.lowering import Subgraph, converter
from onnx2trt_layers.lowering.dry_run import varying
from onnx2trt_layers.network import Network, Value

from ._bodies import keeps_shapes, placeholder, tensors

Split = tuple[list[Value], list[Value]]


@converter("Scan", since=9)
def scan_(
    net: Network,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Value, ...]:
    states, scanned = _split_inputs(body, inputs, num_scan_inputs)
    reading = _walks(len(scanned), scan_input_axes, scan_input_directions)
    stacking = _walks(len(body.outputs) - len(states), scan_output_axes, scan_output_directions)
    sequences = list(zip(scanned, reading, strict=True))
    last, stacked = scan(
        lambda states, items: _call(body, states, items),
        states,
        sequences,
        stacking,
        unroll=_must_unroll(body, states, sequences),
    )
    return *last, *stacked


@converter("Scan", since=8)
def batched_scan(
    net: Network,
    sequence_lens: Value | None = None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> tuple[Value, ...]:
    initial, scanned = _split_inputs(body, inputs, num_scan_inputs)
    reading = _walks(len(scanned), None, directions)
    stacking = [Along()] * (len(body.outputs) - len(initial))

    def step(states: list[Value], items: list[Value]) -> Split:
        updated, results = _call(body, states, items[: len(scanned)])
        if sequence_lens is None:
            return updated, results
        kept = [layers.select(items[-1], *pair) for pair in zip(updated, states, strict=True)]
        return kept, [layers.select(items[-1], result, 0) for result in results]

    def one_of_batch(_: list[Value], items: list[Value]) -> Split:
        states, rows = items[: len(initial)], items[len(initial) : len(inputs)]
        sequences = list(zip(rows, reading, strict=True))
        if sequence_lens is not None:
            length, valid = items[-2:]
            sequences = [(_reversed(x, length) if a.reverse else x, Along()) for x, a in sequences]
            sequences.append((valid, Along()))
        last, stacked = scan(step, states, sequences, stacking)
        return [], [*last, *stacked]

    batched = list(inputs)
    if sequence_lens is not None:
        valid = valid_steps(sequence_lens, scanned[0].shape[scanned[0].axis(1)])
        batched += [sequence_lens, layers.transpose(valid, [1, 0])]
    outputs = [Along()] * len(body.outputs)
    return tuple(scan(one_of_batch, [], [(x, Along()) for x in batched], outputs)[1])


def _reversed(x: Value, length: Value) -> Value:
    """The first `length` items of `x` backwards, and then any."""
    positions = length - 1 - layers.arange(x.net, x.shape[0], length.dtype)
    return layers.gather(x, layers.maximum(positions, 0), 0)


def _split_inputs(body: Subgraph, inputs: Sequence[Value], scanned: int) -> Split:
    if not 1 <= scanned <= len(inputs):
        raise Invalid(f"num_scan_inputs is {scanned}, and it has {len(inputs)} inputs")
    if len(body.outputs) < len(inputs) - scanned:
        raise Invalid(f"its body gives fewer outputs than its {len(inputs) - scanned} states")
    return list(inputs[:-scanned]), list(inputs[-scanned:])


def _walks(count: int, axes: list[int] | None, directions: list[int] | None) -> list[Along]:
    axes, directions = axes or [0] * count, directions or [0] * count
    if len(axes) != count or len(directions) != count or not set(directions) <= {0, 1}:
        raise Invalid(f"the axes {axes} and directions {directions} do not fit {count} tensors")
    return [Along(axis, bool(back)) for axis, back in zip(axes, directions, strict=True)]


def _call(body: Subgraph, states: list[Value], items: list[Value]) -> Split:
    outputs = tensors(body(*states, *items), "an output of its body")
    return outputs[: len(states)], outputs[len(states) :]


def _must_unroll(body: Subgraph, states: list[Value], sequences: list[tuple[Value, Along]]) -> bool:
    inputs = [placeholder(state) for state in states]
    for x, along in sequences:
        shape = list(x.shape)
        length = shape.pop(x.axis(along.axis))
        inputs.append(varying(x.net, x.dtype, tuple(shape)))
    is_short = isinstance(length, int) and 0 < length <= MAX_UNROLLED_TRIPS
    return is_short and keeps_shapes(body, inputs, states) != 1
