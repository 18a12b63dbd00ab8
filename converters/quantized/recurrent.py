"""onnxruntime's LSTM with quantized weights, which quantizes its input and each step's state."""

from collections.abc import Callable

from onnx2trt_layers import layers
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.layers.movement.slice import item_at
from onnx2trt_layers.layers.nn.recurrent import LstmCell, parts
from onnx2trt_layers.lowering import NodeInfo, converter
from onnx2trt_layers.network import Network, Value
from onnx2trt_layers.quantization.forms import rescaled
from onnx2trt_layers.quantization.products import MatrixProduct
from onnx2trt_layers.quantization.rounding import quantize_dynamically

from ..nn._recurrence import Recurrence, clipped
from ._scales import MICROSOFT, read_scaled


@converter("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    net: Network,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    w_scale: Value | None = None,
    w_zero_point: Value | None = None,
    r_scale: Value | None = None,
    r_zero_point: Value | None = None,
    *,
    hidden_size: int,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    input_forget: int = 0,
    node: NodeInfo,
) -> tuple[Value | None, ...]:
    run, width = Recurrence(x, hidden_size, direction), 4 * hidden_size
    from_input = _products("W", run.shaped(w, "W", x.shape[2], width), w_scale, w_zero_point)
    from_state = _products("R", run.shaped(r, "R", hidden_size, width), r_scale, r_zero_point)
    projected = [product(x) for product in from_input]
    if b is not None:
        own, recurrent = parts(run.shaped(b, "B", 2 * width), 2)
        projected = [y + item_at(own + recurrent, 0, i) for i, y in enumerate(projected)]

    def recur(states: Value) -> Value:
        pairs = zip(from_state, parts(states, run.directions, 0), strict=True)
        return layers.concat([product(state) for product, state in pairs], 0)

    gate, candidate, output = run.activations(
        activations, ["Sigmoid", "Tanh", "Tanh"], activation_alpha, activation_beta
    )
    peepholes = (
        [] if p is None else parts(layers.unsqueeze(run.shaped(p, "P", 3 * hidden_size), [1]), 3)
    )
    cell = LstmCell(
        recur, clipped(gate, clip), clipped(candidate, clip), output, peepholes, bool(input_forget)
    )
    return run.run(cell, projected, [initial_h, initial_c], sequence_lens, keep_steps=node.wants(0))


def _products(
    name: str, weights: Value, scale: Value | None, zero: Value | None
) -> list[Callable[[Value], Value]]:
    """For each direction, what quantizes its operand and multiplies it by the weights."""
    if scale is None or zero is None:
        raise Invalid(f"the scale or the zero point of {name} is missing")

    def product(matrix: Value, scale: Value, zero: Value) -> Callable[[Value], Value]:
        scaled = read_scaled(name, matrix, scale, zero, axis=-1)
        return lambda x: rescaled(MatrixProduct(), quantize_dynamically(x), scaled, None)

    directions = range(weights.static(0, "the number of directions"))
    return [product(*(item_at(v, 0, i) for v in (weights, scale, zero))) for i in directions]
