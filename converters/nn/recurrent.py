"""RNN, GRU and LSTM. The input's share of the gates is one large product, before the loop."""

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement.slice import item_at
from onnx2trt_layers.layers.nn.recurrent import Function, GruCell, LstmCell, PlainCell, parts
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Size, Value

from ._recurrence import Recurrence, clipped


class _Weights:
    def __init__(self, run: Recurrence, gates: int, w: Value, r: Value, b: Value | None) -> None:
        self._run, width = run, gates * run.hidden
        self._w = run.shaped(w, "W", width, run.x.shape[2])
        #: [directions, hidden, gates * hidden]
        self.recurrent = layers.transpose(run.shaped(r, "R", width, run.hidden), [0, 2, 1])
        #: The input's and the state's, each [directions, 1, gates * hidden]; or none.
        self.biases = []
        if b is not None:
            self.biases = parts(layers.unsqueeze(run.shaped(b, "B", 2 * width), [1]), 2)

    def projected(self, bias: Value | None = None) -> list[Value]:
        """For each direction, the input times W, plus `bias` or else both biases."""
        if bias is None and self.biases:
            bias = self.biases[0] + self.biases[1]
        results = []
        for direction in range(self._run.directions):
            matrix = layers.transpose(item_at(self._w, 0, direction), [1, 0])
            product = layers.matmul(self._run.x, matrix)
            results.append(product if bias is None else product + item_at(bias, 0, direction))
        return results


def _times(matrix: Value, bias: Value | None = None) -> Function:
    return lambda x: layers.matmul(x, matrix) if bias is None else layers.matmul(x, matrix) + bias


def _hidden(hidden_size: int | None, r: Value) -> Size:
    if hidden_size is not None and hidden_size < 1:
        raise Invalid(f"hidden_size must be positive, not {hidden_size}")
    return r.shape[r.axis(2)] if hidden_size is None else hidden_size


@converter("RNN", since=7)
def rnn(
    net: Network,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    node: NodeInfo,
) -> tuple[Value | None, ...]:
    run = Recurrence(x, _hidden(hidden_size, r), direction, layout)
    weights = _Weights(run, 1, w, r, b)
    (function,) = run.activations(activations, ["Tanh"], activation_alpha, activation_beta)
    cell = PlainCell(_times(weights.recurrent), clipped(function, clip))
    return run.run(cell, weights.projected(), [initial_h], sequence_lens, keep_steps=node.wants(0))


@converter("GRU", since=7)
def gru(
    net: Network,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int,
    node: NodeInfo,
) -> tuple[Value | None, ...]:
    run = Recurrence(x, _hidden(hidden_size, r), direction, layout)
    weights = _Weights(run, 3, w, r, b)
    functions = run.activations(activations, ["Sigmoid", "Tanh"], activation_alpha, activation_beta)
    gate, candidate = (clipped(function, clip) for function in functions)
    if linear_before_reset:  # The reset gate scales the state's bias too, so that stays apart.
        cell = GruCell(_times(weights.recurrent, *weights.biases[1:]), gate, candidate)
        projected = weights.projected(*weights.biases[:1])
    else:
        gates = layers.narrow(weights.recurrent, -1, 0, 2 * run.hidden)
        rest = layers.narrow(weights.recurrent, -1, 2 * run.hidden, run.hidden)
        cell = GruCell(_times(gates), gate, candidate, _times(rest))
        projected = weights.projected()
    return run.run(cell, projected, [initial_h], sequence_lens, keep_steps=node.wants(0))


@converter("LSTM", since=7)
def lstm(
    net: Network,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str,
    hidden_size: int | None = None,
    input_forget: int,
    layout: int = 0,
    node: NodeInfo,
) -> tuple[Value | None, ...]:
    run = Recurrence(x, _hidden(hidden_size, r), direction, layout)
    weights = _Weights(run, 4, w, r, b)
    gate, candidate, output = run.activations(
        activations, ["Sigmoid", "Tanh", "Tanh"], activation_alpha, activation_beta
    )
    cell = LstmCell(
        _times(weights.recurrent),
        clipped(gate, clip),
        clipped(candidate, clip),
        output,
        [] if p is None else parts(layers.unsqueeze(run.shaped(p, "P", 3 * run.hidden), [1]), 3),
        coupled=bool(input_forget),
    )
    initial = [initial_h, initial_c]
    return run.run(cell, weights.projected(), initial, sequence_lens, keep_steps=node.wants(0))
