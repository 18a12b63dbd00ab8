"""A model is converted twice. The second time it has the names that the first run made up."""

import numpy as np
import onnx
import pytest

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from tests.support.files import parse

X = np.float32([[1, -2, 3], [2, 0.5, -1]])
POSITIVES = "m = Greater(x, zero)  y = NonZero(m)"
LOOP = """s = SequenceConstruct(x)
t = Loop(trips, , s) <body = b (int64 i, bool go, old) => (bool go, new) {
    item = Neg(x)  new = SequenceInsert(old, item)
}>
y = ConcatFromSequence<axis = 0>(t)"""
CASES = {
    "selection": (POSITIVES, 17, {}),
    "padded outputs": (POSITIVES, 17, {"pad_outputs": 5}),
    "selection in a branch": (
        "top = ReduceMax<keepdims = 0>(x)  go = Greater(top, zero)  y = If(go) <"
        "then_branch = a () => (p) { m = Greater(x, zero)  p = NonZero(m) },"
        "else_branch = b () => (q) { q = NonZero(x) }>",
        17,
        {},
    ),
    "range": ("top = ReduceMax<keepdims = 0>(x)  y = Range(zero, top, half)", 17, {}),
    "sizes of a product": (
        "p = MatMul(x, w)  c = Ceil(p)  s = Cast<to = 7>(c)  y = Expand(half, s)",
        17,
        {},
    ),
    "appends": (f"a = ArgMax<axis = 1, keepdims = 0>(x)  trips = ReduceSum(a)  {LOOP}", 17, {}),
    "fallback": (
        "f = Flatten<axis = 0>(x)  r = Squeeze(f)  u, i, n = com.microsoft.Unique(r)  y = Neg(u)",
        17,
        {"fallback": "onnxruntime"},
    ),
    "old opset": ("r = Reshape<shape = [2, 3, 1]>(x)  y = PRelu(r, w)", 4, {}),
}


def lowered_with(model, feeds, settings):
    return steps.lower(steps.load(model, Options(inputs=[feeds], settings=Settings(**settings))))


def names_in(lowered):
    graphs = [each.model.graph for each in (lowered, *getattr(lowered, "engines", {}).values())]
    written = {name for graph in graphs for node in graph.nodes for name in node.outputs}
    return {*written, *lowered.net.inputs, *lowered.net.values, *lowered.profile.values} - {""}


@pytest.mark.parametrize(("body", "opset", "settings"), CASES.values(), ids=CASES)
def test_a_model_that_has_them_is_still_right(body, opset, settings):
    stored = {"zero": np.float32(0), "half": np.float32(0.5), "w": np.float32([1, 0.25, 0.75])}
    model = parse(f"(float[2,3] x) => (y) {{ {body} }}", opset, **stored)
    model.opset_import.add(domain="com.microsoft", version=1)
    first = lowered_with(model, {"x": X}, settings)
    own = {"x", *stored, *(name for node in model.graph.node for name in node.output)}
    made_up = sorted(names_in(first) - own)
    assert made_up
    feeds = {"x": X} | {name: np.float32([2**index]) for index, name in enumerate(made_up)}
    model.graph.input.extend(onnx.helper.make_tensor_value_info(name, 1, [1]) for name in made_up)
    model.graph.node.append(onnx.helper.make_node("Concat", made_up, ["all"], axis=0))
    model.graph.output.add(name="all")
    outputs = lowered_with(model, feeds, settings).replay(feeds)
    np.testing.assert_array_equal(outputs["y"], first.replay({"x": X})["y"], strict=True)
    np.testing.assert_array_equal(outputs["all"], 2.0 ** np.arange(len(made_up)))


def test_a_pass_may_give_a_tensor_the_name_of_another():
    def rename(graph):
        tensors = graph.tensors()
        tensors["a"].name, tensors["b"].name = "c", "a"
        tensors["c"].outputs.clear()
        graph.cleanup()

    model = parse("(float[2,3] x) => (y) { a = Neg(x)  b = Abs(a)  c = Exp(x)  y = Add(b, a) }")
    model.graph.node.append(onnx.helper.make_node("Sin", ["c"], ["c/original"]))
    outputs = Reference(load_model(model, passes=[rename])).run({"x": X})
    np.testing.assert_array_equal(outputs["y"], abs(X) - X)


def test_an_output_that_is_an_input_gets_a_name_that_is_free():
    model = parse("(float[2,3] x, float[2,3] x_out) => (x, x_out_out) { x_out_out = Neg(x_out) }")
    feeds = {"x": X, "x_out": 2 * X}
    outputs = lowered_with(model, feeds, {}).replay(feeds)
    np.testing.assert_array_equal([outputs["x"], outputs["x_out_out"]], [X, -2 * X])
