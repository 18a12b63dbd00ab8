import json
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

import onnx2trt_layers
from models.catalog import fetch
from onnx2trt_layers import AccuracyError, converter, layers
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.compiler import lowered
from onnx2trt_layers.diagnosis import divergence, probing
from onnx2trt_layers.network import Network, Value
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.replay import Replay
from onnx2trt_layers.runtime.report import accuracy_dict
from tests.support.faults import MIDDLE, residual_model, wrong_slope
from tests.support.graphs import Graph
from tests.support.harness import checked, target, trt


def diagnosis_of(model, **options):
    report = onnx2trt_layers.verify(model, **options)
    assert not report.passed
    return report.diagnosis


def test_the_error_names_the_node():
    with pytest.raises(AccuracyError, match=f"'{MIDDLE}' .* the mapping is at fault") as raised:
        onnx2trt_layers.convert(residual_model(), converters=[wrong_slope])
    found = json.loads(json.dumps(accuracy_dict(raised.value.report)))["diagnosis"]
    del found["detail"]
    assert found == {
        "cause": "mapping",
        "node": MIDDLE,
        "operator": "LeakyRelu",
        "tensor": f"{MIDDLE}_out0",
    }


@pytest.mark.parametrize(
    ("dtype", "precision"), [(np.float32, "fp16"), (np.float32, "bf16"), (np.float16, None)]
)
def test_a_wrong_mapping_is_not_blamed_on_16_bits(dtype, precision):
    found = diagnosis_of(residual_model(dtype), converters=[wrong_slope], precision=precision)
    assert (found.cause, found.node) == ("mapping", MIDDLE)


@pytest.mark.parametrize("elements", [1, 300])
def test_few_tensors_at_a_time_find_the_same_node(monkeypatch, elements):
    monkeypatch.setattr(probing, "MAX_ELEMENTS", elements)
    assert diagnosis_of(residual_model(), converters=[wrong_slope]).node == MIDDLE


def test_a_search_that_runs_out_of_time_says_so(monkeypatch):
    monkeypatch.setattr(probing, "MAX_ELEMENTS", 300)
    monkeypatch.setattr(divergence, "MAX_SEARCH_SECONDS", -1)
    assert "Time ran out" in diagnosis_of(residual_model(), converters=[wrong_slope]).detail


def test_a_difference_that_reaches_no_output_is_passed_over():
    @converter("LeakyRelu")
    def no_leak(net: Network, x: Value, *, alpha: float) -> Value:
        return layers.maximum(x, 0)

    g = Graph()
    harmless = g.op("Relu", g.op("LeakyRelu", g.input((4, 9))))
    model, _ = g.finish(g.op("Neg", g.op("LeakyRelu", g.op("Sub", harmless, 0.5))))
    assert diagnosis_of(model, converters=[no_leak]).node == "LeakyRelu_3"


def test_a_slight_error_does_not_take_the_blame_for_a_large_one():
    @converter("Neg")
    def slightly_off(net: Network, x: Value) -> Value:
        return x * -1.0002

    g = Graph()
    y = g.op("LeakyRelu", g.op("Sin", g.op("Neg", g.input((4, 9)))), alpha=0.1)
    g.nodes[-1].name = MIDDLE
    model, _ = g.finish(g.op("Abs", y))
    assert diagnosis_of(model, converters=[slightly_off]).node == "Neg_0"
    found = diagnosis_of(model, converters=[slightly_off, wrong_slope])
    assert found.node == MIDDLE
    assert "earlier, at 'Neg_0'" in found.detail


def test_overflow_is_blamed_on_the_precision():
    g = Graph()
    x, big = g.input((4, 9), dtype=np.float16), np.float16(300)
    grown = g.op("Mul", g.op("Mul", g.op("Abs", x), big), big)
    model, _ = g.finish(g.op("Div", g.op("Div", grown, big), big))
    found = diagnosis_of(model)
    assert found.cause == "precision"
    assert found.node in ("Mul_2", "Div_3")
    assert onnx2trt_layers.verify(model, keep_fp32=["Mul", "Div"]).passed


def test_a_tolerance_below_the_rounding_is_blamed_on_the_precision():
    found = diagnosis_of(residual_model(), precision="fp16", rtol=1e-6, atol=1e-6)
    assert (found.cause, found.node) == ("precision", "Conv_0")
    assert "too tight" in found.detail


def test_a_quantized_model_is_traced_past_its_ties():
    g = Graph()
    x = g.input((2, 3, 9, 10))
    for _ in range(5):
        scale, zero = np.float32(0.03), np.uint8(120)
        x = g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, zero), scale, zero)
        x = g.op("LeakyRelu", g.op("Conv", x, g.data((3, 3, 3, 3)) / 4, pads=[1] * 4), alpha=0.1)
    assert g.nodes[7].name == MIDDLE
    assert diagnosis_of(g.finish(x)[0], converters=[wrong_slope]).node == MIDDLE


@pytest.mark.parametrize("source", ["noise", "selection"])
def test_models_with_noise_or_several_stages(source):
    g = Graph()
    x = g.input((4, 9))
    if source == "noise":
        x = g.op("Add", x, g.op("RandomNormalLike", x))
    else:
        x = g.op("Compress", x, g.op("Greater", g.op("Reshape", x, [-1]), -0.5))
    y = g.op("LeakyRelu", g.op("Neg", x), alpha=0.1)
    g.nodes[-1].name = MIDDLE
    found = diagnosis_of(g.finish(g.op("Sin", y))[0], converters=[wrong_slope])
    assert (found.cause, found.node) == ("mapping", MIDDLE), found


def activation_of(net, node):
    steps = Replay(net.trt, net.definition).structure.steps
    return next(
        (s.layer for s in steps if (s.kind, s.layer.metadata) == ("ACTIVATION", node)), None
    )


def with_wrong_layer(net, action, *, only_fused):
    """Calls `action` while one layer of `net` has a wrong attribute.

    With `only_fused` it is wrong only if what feeds it is no output, like a faulty fused kernel.
    """
    layer = activation_of(net, MIDDLE)
    if layer is None or (only_fused and layer.get_input(0).is_network_output):
        return action()
    right, layer.alpha = layer.alpha, 0.5
    try:
        return action()
    finally:
        layer.alpha = right


@pytest.mark.parametrize("only_fused", [False, True])
def test_the_search_for_a_fault_that_the_replay_lacks(only_fused):
    """The engine's part is played by a second replay, so that this runs without a GPU."""

    def run(network, feeds):
        return with_wrong_layer(network.net, lambda: network.replay(feeds), only_fused=only_fused)

    network = lowered.lower(target, load_model(residual_model()))
    report = with_wrong_layer(network.net, lambda: checked(network), only_fused=False)
    runs = tuple(replace(run, stage="engine") for run in report.comparisons)
    report = replace(report, comparisons=runs)
    diagnosed = partial(divergence.diagnosed, report, network.model, network, Tolerance())
    found = diagnosed(run).diagnosis
    assert (found.cause, found.node) == ("engine", MIDDLE)
    assert ("vanishes" in found.detail) == only_fused

    found = diagnosed(lowered.Lowered.replay).diagnosis
    assert (found.cause, found.node) == ("engine", None)


@pytest.mark.gpu
@pytest.mark.parametrize("only_fused", [False, True])
def test_a_fault_of_the_engine_alone(monkeypatch, only_fused):
    build = lowered.build_plan

    def build_wrongly(net, *rest, **how):
        return with_wrong_layer(net, lambda: build(net, *rest, **how), only_fused=only_fused)

    monkeypatch.setattr(lowered, "build_plan", build_wrongly)
    with pytest.raises(AccuracyError) as raised:
        onnx2trt_layers.convert(residual_model())
    report = raised.value.report
    assert {run.stage for run in report.comparisons if not run.passed} == {"engine"}
    assert (report.diagnosis.cause, report.diagnosis.node) == ("engine", MIDDLE)
    assert ("vanishes" in report.diagnosis.detail) == only_fused


@pytest.mark.gpu
def test_a_stored_engine_of_another_model_names_no_node():
    engine = onnx2trt_layers.convert(residual_model(), converters=[wrong_slope], verify=False)
    found = diagnosis_of(residual_model(), engine=engine)
    assert (found.cause, found.node) == ("engine", None)


def middle_node(name, op):
    nodes = [node.name for node in onnx.load(fetch(name)).graph.node if node.op_type == op]
    return nodes[len(nodes) // 2]


@pytest.mark.models
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("name", "op"), [("resnet18", "Relu"), ("resnet18-qdq", "Add")])
def test_a_fault_in_the_middle_of_a_real_model(name, op, on_gpu):
    node = middle_node(name, op)

    @converter(op)
    def too_large(net: Network, x: Value, addend: Value | None = None) -> Value:
        result = layers.maximum(x, 0) if op == "Relu" else x + addend
        return result * 1.5 if net.label == node else result

    options = {"converters": [too_large]}
    engine = onnx2trt_layers.convert(fetch(name), verify=False, **options) if on_gpu else None
    report = onnx2trt_layers.verify(fetch(name), engine, **options)
    assert (report.diagnosis.cause, report.diagnosis.node) == ("mapping", node)
    failed = {run.stage for run in report.comparisons if not run.passed}
    assert failed == ({"replay", "engine"} if on_gpu else {"replay"})


@pytest.mark.models
@pytest.mark.gpu
def test_a_fault_of_the_engine_in_a_real_model(monkeypatch):
    node, build = middle_node("resnet18", "Relu"), lowered.build_plan

    def build_wrongly(net, *rest, **how):
        layer = activation_of(net, node)
        if layer is None:
            return build(net, *rest, **how)
        layer.type = trt.ActivationType.TANH
        try:
            return build(net, *rest, **how)
        finally:
            layer.type = trt.ActivationType.RELU

    monkeypatch.setattr(lowered, "build_plan", build_wrongly)
    with pytest.raises(AccuracyError) as raised:
        onnx2trt_layers.convert(fetch("resnet18"))
    found = raised.value.report.diagnosis
    assert (found.cause, found.node) == ("engine", node)
