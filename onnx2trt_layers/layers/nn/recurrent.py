"""Recurrent cells, and the loop that runs one over a sequence.

All directions share one loop and one batched product, so inside a cell every tensor is
[directions, batch, features]. Cells take their products as functions, and never see weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from onnx2trt_layers.layers.control.loop import Along, scan, valid_steps
from onnx2trt_layers.layers.elementwise.select import select
from onnx2trt_layers.layers.movement.shuffle import reshape, unsqueeze
from onnx2trt_layers.layers.movement.slice import concat, narrow
from onnx2trt_layers.network import Value

Function: TypeAlias = Callable[[Value], Value]


class Cell(Protocol):
    def __call__(self, projected: Value, states: list[Value]) -> list[Value]:
        """The next states, the hidden one first. `projected` is the input's share of the gates."""


@dataclass(frozen=True)
class PlainCell:
    recur: Function
    activation: Function

    def __call__(self, projected: Value, states: list[Value]) -> list[Value]:
        return [self.activation(projected + self.recur(states[0]))]


@dataclass(frozen=True)
class GruCell:
    """The gates are in the order update, reset, candidate."""

    #: Gives all three gates, or the first two if there is a `recur_after_reset`.
    recur: Function
    gate: Function
    candidate: Function
    #: Gives the candidate's share from the state that the reset gate has scaled.
    recur_after_reset: Function | None = None

    def __call__(self, projected: Value, states: list[Value]) -> list[Value]:
        (hidden,) = states
        recurred = self.recur(hidden)
        inputs = parts(projected, 3)
        shares = parts(recurred, 3 if self.recur_after_reset is None else 2)
        update, reset = (self.gate(inputs[index] + shares[index]) for index in range(2))
        if self.recur_after_reset is None:
            share = reset * shares[2]
        else:
            share = self.recur_after_reset(reset * hidden)
        return [(1 - update) * self.candidate(inputs[2] + share) + update * hidden]


@dataclass(frozen=True)
class LstmCell:
    """The gates are in the order input, output, forget, candidate."""

    recur: Function
    gate: Function
    candidate: Function
    output: Function
    #: Weights of the memory in the input, output and forget gates.
    peepholes: Sequence[Value] = ()
    #: Whether the forget gate is one minus the input gate.
    coupled: bool = False

    def __call__(self, projected: Value, states: list[Value]) -> list[Value]:
        hidden, memory = states
        sums = parts(projected + self.recur(hidden), 4)

        def gate(index: int, seen: Value) -> Value:
            total = sums[index]
            return self.gate(total + self.peepholes[index] * seen if self.peepholes else total)

        admit = gate(0, memory)
        keep = 1 - admit if self.coupled else gate(2, memory)
        memory = keep * memory + admit * self.candidate(sums[3])
        return [gate(1, memory) * self.output(memory), memory]


def parts(x: Value, count: int, axis: int = -1) -> list[Value]:
    size = x.shape[axis] // count
    return [narrow(x, axis, index * size, size) for index in range(count)]


def run_cell(
    cell: Cell,
    projected: Sequence[Value],
    backward: Sequence[bool],
    initial: Sequence[Value],
    lengths: Value | None = None,
    *,
    keep_steps: bool = True,
) -> tuple[Value | None, list[Value]]:
    """The hidden states of all steps as [steps, directions, batch, hidden], and the last states.

    `projected` has [steps, batch, gates] for each direction. Past its length a sequence gives
    zeros and keeps its states; an empty one ends with states of zero.
    """
    count, walks = len(backward), [Along(0, reverse) for reverse in backward]
    sequences = [(unsqueeze(x, [1]), walk) for x, walk in zip(projected, walks, strict=True)]
    if lengths is not None:
        valid = unsqueeze(valid_steps(lengths, projected[0].shape[0]), [1, 3])
        sequences += [(valid, walk) for walk in walks]

    def step(states: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        updated = cell(concat(items[:count], 0), states)
        hidden = updated[0]
        if lengths is not None:
            active = concat(items[count:], 0)
            hidden = select(active, hidden, 0)
            updated = [select(active, *pair) for pair in zip(updated, states, strict=True)]
        return updated, parts(hidden, count, 0) if keep_steps else []

    last, steps = scan(step, initial, sequences, walks if keep_steps else [])
    if lengths is not None:
        started = reshape(lengths > 0, (1, lengths.size, 1))
        last = [select(started, state, 0) for state in last]
    return concat(steps, 1) if keep_steps else None, last
