import json

import numpy as np
import pytest

import onnx2trt_layers as o2t
from benchmarks.faults import make_case
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.target import faults
from tests.support.files import command, save
from tests.support.graphs import Graph
from tests.support.harness import check, layer_kinds, layers_of, target
from tests.support.subgraphs import if_


def depthwise(g, x):
    return g.op("ConvTranspose", x, g.data((3, 1, 4, 4)), g.data((3,)), group=3, strides=[2, 2])


def branches():
    g = Graph()
    x, flag = g.input((2, 3), (4, 3)), g.input(np.True_, np.False_)
    return g.finish(if_(g, flag, lambda b: b.op("Relu", x), lambda b: b.op("Neg", x)))


def symmetric_product():
    g = Graph()
    levels = g.op("QuantizeLinear", g.input((5, 32)), 0.02, np.int8(0))
    operands = (g.op("DequantizeLinear", x, 0.02) for x in (levels, g.data((32, 7), np.int8)))
    return g.finish(g.op("MatMul", *operands))


def forms(lowered, choice):
    return {pick.node: pick.form for pick in lowered.picks if pick.choice == choice}


@pytest.mark.parametrize(
    ("form", "layer"), [("products", "ELEMENTWISE"), ("convolution", "CONVOLUTION")]
)
def test_each_form_of_a_deconvolution(form, layer):
    g = Graph()
    case = g.finish(depthwise(g, g.input((2, 3, 5, 7))))
    lowered = check(*case, settings=Settings(forms={"deconvolution": form}))
    assert forms(lowered, "deconvolution") == {"ConvTranspose_0": form}
    assert {"ELEMENTWISE", "CONVOLUTION", "DECONVOLUTION"} & set(layer_kinds(lowered)) == {layer}


@pytest.mark.parametrize("form", ["conditional", "both_branches"])
def test_each_form_of_an_if(form):
    lowered = check(*branches(), settings=Settings(forms={"branches": form}), exact=True)
    assert forms(lowered, "branches") == {"If_0": form}
    assert ("CONDITION" in layer_kinds(lowered)) == (form == "conditional")


@pytest.mark.parametrize("form", ["native", "exact"])
def test_each_form_of_a_quantized_product(form):
    lowered = check(*symmetric_product(), settings=Settings(forms={"quantization": form}))
    assert forms(lowered, "quantization") == {"MatMul_3": form}
    assert bool(layers_of(lowered, "QUANTIZE")) == (form == "native")


def test_the_form_of_one_node_goes_before_that_of_all():
    g = Graph()
    case = g.finish(depthwise(g, depthwise(g, g.input((2, 3, 5, 7)))))
    one = {("deconvolution", "ConvTranspose_1"): "products"}
    lowered = check(
        *case, settings=Attempt(Settings(forms={"deconvolution": "convolution"}), node_forms=one)
    )
    assert list(forms(lowered, "deconvolution").values()) == ["convolution", "products"]


def test_a_form_that_does_not_fit_is_not_forced():
    g = Graph()
    case = g.finish(g.op("ConvTranspose", g.input((2, 3, 5, 7)), g.data((3, 2, 2, 3))))
    (pick,) = check(*case, settings=Settings(forms={"deconvolution": "products"})).picks
    assert (pick.form, pick.alternatives, pick.reason) == ("layer", ("convolution",), None)


def test_the_picks_are_in_the_report_and_in_inspect(tmp_path):
    path = save(symmetric_product()[0], tmp_path)
    pick = {
        "choice": "quantization",
        "node": "MatMul_3",
        "form": "exact",
        "alternatives": ["native"],
        "reason": "INT8 matrix products are used only on request",
    }
    assert json.loads(command("convert", path, "--json").stdout)["picks"] == [pick]
    nodes = json.loads(command("inspect", path, "--json").stdout)["nodes"]
    assert [each for node in nodes for each in node["picks"]] == [pick]
    assert "quantization: exact (INT8 matrix" in command("inspect", path).stdout


def test_after_a_failed_build_the_second_network_is_the_one_that_is_checked():
    fault = faults.LAYERS_NEAR_CONDITIONAL
    if not target.name.startswith(fault.found_in):
        pytest.skip(f"the first build fails in {fault.found_in}")
    model, feeds = make_case(fault.reproducer)
    ranges = {"min_shapes": {"x": (3, 1, 7, 6)}, "max_shapes": {"x": (3, 1, 11, 10)}}
    report = o2t.convert(model, inputs=feeds, **ranges).report
    assert [pick.form for pick in report.picks] == ["both_branches"]

    @o2t.converter("Neg")
    def wrong_in_the_second(net, x):
        return x if net.settings.forms else -x

    with pytest.raises(o2t.AccuracyError):
        o2t.convert(model, inputs=feeds, converters=[wrong_in_the_second], **ranges)
