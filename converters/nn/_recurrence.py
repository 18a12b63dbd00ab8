"""The attributes and the inputs that all recurrent operators have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid, Unsupported
from onnx2trt_layers.layers.control.conditional import same_shape
from onnx2trt_layers.layers.nn.recurrent import Cell, Function, parts, run_cell
from onnx2trt_layers.network import Size, Value

from .activations import ACTIVATIONS

_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = {name.lower(): entry for name, entry in ACTIVATIONS.items()} | {
    "softplus": ("SOFTPLUS", ()),
    "scaledtanh": ("SCALED_TANH", (1.0, 1.0)),
    "affine": ("AFFINE", (1.0, 0.0)),
}


@dataclass(frozen=True)
class _Activation:
    kind: str
    alpha: float = 1.0
    beta: float = 1.0

    def __call__(self, x: Value) -> Value:
        if self.kind == "AFFINE":
            return x * self.alpha + self.beta
        return layers.activation(self.kind, x, alpha=self.alpha, beta=self.beta)


class Recurrence:
    """One node's input as [steps, batch, features], with its directions and its layout."""

    def __init__(self, x: Value, hidden: Size, direction: str, layout: int = 0) -> None:
        if direction not in _BACKWARD:
            raise Unsupported(f"the direction '{direction}' is not supported")
        if x.rank != 3 or layout not in (0, 1):
            raise Invalid(f"X must have rank 3 and a layout of 0 or 1, not {x.rank} and {layout}")
        self._backward, self._batch_first = _BACKWARD[direction], bool(layout)
        self.directions, self.hidden = len(self._backward), hidden
        self.x = self._swapped(x)

    def _swapped(self, x: Value) -> Value:
        return layers.transpose(x, [1, 0, 2]) if self._batch_first else x

    def shaped(self, x: Value, name: str, *shape: Size) -> Value:
        """`x`, which must have `shape` for each direction."""
        wanted = (self.directions, *shape)
        fits = same_shape(x.shape, wanted)
        x.net.require(fits, f"{name} has the shape {list(x.shape)}, not {list(wanted)}")
        return layers.reshape(x, wanted)

    def activations(
        self,
        names: list[str] | None,
        defaults: list[str],
        alphas: list[float] | None,
        betas: list[float] | None,
    ) -> list[Function]:
        """One function for each of `defaults`, which serves all directions."""
        names, count = names or defaults * self.directions, len(defaults)
        if len(names) not in (count * self.directions, count * 2):
            raise Invalid(f"it needs {count * self.directions} activations, not {len(names)}")
        supplies = iter(alphas or ()), iter(betas or ())
        found = []
        for name in names[: count * self.directions]:
            if name.lower() not in _ACTIVATIONS:
                raise Unsupported(f"the activation '{name}' is not supported")
            kind, parameters = _ACTIVATIONS[name.lower()]
            found.append(_Activation(kind, *map(next, supplies, parameters)))
        return [partial(_by_direction, found[index::count]) for index in range(count)]

    def run(
        self,
        cell: Cell,
        projected: Sequence[Value],
        initial: Sequence[Value | None],
        lengths: Value | None,
        *,
        keep_steps: bool,
    ) -> tuple[Value | None, ...]:
        """The node's outputs. `projected` has [steps, batch, gates] for each direction."""
        net, (steps, batch, _) = self.x.net, self.x.shape
        states = [
            layers.full(net, (self.directions, batch, self.hidden), 0, self.x.dtype)
            if state is None
            else self._state(state)
            for state in initial
        ]
        if lengths is not None:
            lengths = layers.reshape(lengths, [batch])
            if lengths.known is not None and all(n == steps for n in lengths.sizes()):
                lengths = None
        y, last = run_cell(cell, projected, self._backward, states, lengths, keep_steps=keep_steps)
        if y is not None and self._batch_first:
            y = layers.transpose(y, [2, 0, 1, 3])
        return y, *map(self._swapped, last)

    def _state(self, state: Value) -> Value:
        state = self._swapped(state) if state.rank == 3 else state
        return self.shaped(state, "an initial state", self.x.shape[1], self.hidden)


def _by_direction(functions: list[_Activation], x: Value) -> Value:
    if len(set(functions)) == 1:
        return functions[0](x)
    pairs = zip(functions, parts(x, len(functions), 0), strict=True)
    return layers.concat([function(part) for function, part in pairs], 0)


def clipped(function: Function, limit: float | None) -> Function:
    if limit is None:
        return function
    if not limit > 0:
        raise Invalid(f"clip must be positive, not {limit}")
    return lambda x: function(layers.clip(x, -limit, limit))
