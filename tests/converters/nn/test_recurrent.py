import numpy as np
import pytest
from hypothesis import strategies as st

from onnx2trt_layers import convert
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.passes.order import load_model
from tests.support.graphs import BF16, Graph
from tests.support.harness import check, for_all, layer_kinds, layers_of, refusal

FEATURES, HIDDEN = 3, 5
#: The numbers of gates, of states and of activations.
CELLS = {"RNN": (1, 1, 1), "GRU": (3, 1, 2), "LSTM": (4, 2, 3)}
#: With the number of parameters that each takes.
ACTIVATIONS = {
    **dict.fromkeys(["Tanh", "Sigmoid", "Relu", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], 1),
    **dict.fromkeys(["HardSigmoid", "ScaledTanh", "Affine"], 2),
}


def recurrent(op, sizes, extras=(), dtype=np.float32, seed=0, **attributes):
    """`sizes` has the steps and the batch of each feed; `extras` names the optional inputs."""
    g = Graph(21, seed)
    gates, states, _ = CELLS[op]
    directions = 1 + (attributes.get("direction") == "bidirectional")

    def weights(*shape):
        return g.operand((0.4 * g.data((directions, *shape))).astype(dtype), "fed" in extras)

    def per_feed(arrays):
        arrays = (array.swapaxes(0, 1) if attributes.get("layout") else array for array in arrays)
        return g.input(*map(np.ascontiguousarray, arrays))

    inputs = [
        per_feed(g.data((*size, FEATURES), dtype) for size in sizes),
        weights(gates * HIDDEN, FEATURES),
        weights(gates * HIDDEN, HIDDEN),
        weights(2 * gates * HIDDEN) if "bias" in extras else None,
        g.input(*(g.random.integers(0, n + 1, batch, np.int32) for n, batch in sizes))
        if "lengths" in extras
        else None,
    ]
    for name in ("hidden", "memory")[:states]:
        arrays = (g.data((directions, batch, HIDDEN), dtype) for _, batch in sizes)
        inputs.append(per_feed(arrays) if name in extras else None)
    if op == "LSTM" and "peepholes" in extras:
        inputs.append(weights(3 * HIDDEN))
    return g.finish(*g.op(op, *inputs, outputs=1 + states, hidden_size=HIDDEN, **attributes))


@st.composite
def cells(draw):
    op = draw(st.sampled_from(list(CELLS)))
    direction = draw(st.sampled_from(["bidirectional", "forward", "reverse"]))
    sizes = draw(st.sampled_from([[(4, 2)], [(1, 3)], [(1, 2), (4, 2)], [(3, 1), (2, 4)]]))
    optional = ("bias", "lengths", "hidden", "memory", "peepholes", "fed")
    extras = [name for name in optional if draw(st.booleans())]
    attributes = {"direction": direction, "clip": draw(st.sampled_from([None, 0.7]))}
    if op != "RNN":
        attributes["input_forget" if op == "LSTM" else "linear_before_reset"] = draw(
            st.integers(0, 1)
        )
    if draw(st.booleans()):
        count = CELLS[op][2] * (1 + (direction == "bidirectional"))
        # A threshold makes a jump, which rounding may cross; it has a test of its own.
        smooth = st.sampled_from([name for name in ACTIVATIONS if name != "ThresholdedRelu"])
        names = attributes["activations"] = [draw(smooth) for _ in range(count)]
        for index, attribute in enumerate(("activation_alpha", "activation_beta")):
            takers = sum(ACTIVATIONS[name] > index for name in names)
            attributes[attribute] = [0.3 + 0.1 * (index + n) for n in range(takers)] or None
    return recurrent(op, sizes, extras, seed=draw(st.integers(0, 99)), **attributes)


@for_all(cells(), 40)
def test_any_attributes(case):
    check(*case)


def test_elu_gates_in_one_direction_only():
    attributes = {
        "activations": ["Elu", "Relu", "ScaledTanh", "LeakyRelu"],
        "activation_alpha": [0.3, 0.4, 0.5],
        "activation_beta": [0.4],
    }
    check(
        *recurrent(
            "GRU", [(1, 2), (4, 2)], ("hidden",), direction="bidirectional", clip=0.7, **attributes
        )
    )


def test_a_thresholded_activation():
    check(*recurrent("RNN", [(3, 2)], activations=["ThresholdedRelu"], activation_alpha=[0.25]))


@pytest.mark.parametrize("op", CELLS)
@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_half_precision(op, dtype):
    extras = ("bias", "lengths", "hidden")
    check(*recurrent(op, [(3, 2), (4, 1)], extras, dtype, direction="bidirectional"))


@pytest.mark.parametrize("op", CELLS)
def test_the_batch_first_layout(op):
    arguments = op, [(4, 2), (2, 3)], ("bias", "lengths", "hidden", "memory")
    steps_first, feeds = recurrent(*arguments, direction="bidirectional")
    expected = []
    for feed in feeds:  # onnxruntime has only the other layout.
        y, *states = Reference(load_model(steps_first)).run(feed).values()
        expected.append([y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])
    check(*recurrent(*arguments, direction="bidirectional", layout=1), expected=expected)


def test_both_directions_share_one_loop_with_one_product():
    lowered = check(*recurrent("LSTM", [(4, 2)], ("bias",), direction="bidirectional"))
    varying = lowered.replayer.structure.varying
    products = layers_of(lowered, "MATRIX_MULTIPLY")
    assert [layer.get_output(0).name in varying for layer in products] == [False, False, True]
    assert len(layers_of(lowered, "TRIP_LIMIT")) == 1


@pytest.mark.parametrize("op", CELLS)
def test_one_step_is_no_loop(op):
    assert "RECURRENCE" not in layer_kinds(check(*recurrent(op, [(1, 2), (1, 3)], ("hidden",))))


def test_only_the_last_state():
    model, feeds = recurrent("GRU", [(4, 2)])
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    kinds = [layer.kind.name for layer in layers_of(check(model, feeds), "LOOP_OUTPUT")]
    assert kinds == ["LAST_VALUE"]


def test_default_ranges_and_check_inputs_suit_lengths_and_states():
    model, _ = recurrent("GRU", [(3, 1), (2, 4)], ("lengths", "hidden"))
    assert convert(model).report.accuracy.passed


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"direction": "sideways"}, "direction 'sideways'"),
        ({"activations": ["Swish", "Tanh"]}, "activation 'Swish'"),
        ({"activations": ["Tanh"]}, "needs 2 activations"),
        ({"clip": -1.0}, "clip must be positive"),
    ],
)
def test_refusals(attributes, cause):
    assert cause in refusal(*recurrent("GRU", [(3, 2)], **attributes))


def test_weights_of_the_wrong_shape_are_refused():
    model, feeds = recurrent("GRU", [(3, 2)])
    model.graph.node[0].op_type = "RNN"
    assert "W has the shape [1, 15, 3], not [1, 5, 3]" in refusal(model, feeds)
