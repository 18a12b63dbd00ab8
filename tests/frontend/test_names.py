import onnx
import pytest

from onnx2trt_layers.frontend.protos import Names

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
g (bool unread, bool flag) => (float[1] result) <float[1] weight = {1}, float[1] described> {
    [branch] result = If(flag) <
        then_branch = a () => (float[1] inner) <float[1] inner_weight = {2}> {
            [inner_node] inner = my.f(weight)
        },
        else_branch = b () => (float[1] weight) {}
    >
}
<domain: "my", opset_import: ["" : 21]>
f (formal, unread_formal) => (returned) { [local_node] local = Neg(formal)  returned = Neg(local) }
"""
TAKEN = ["unread", "result", "weight", "described", "branch", "inner", "inner_weight", "inner_node"]


@pytest.mark.parametrize("name", [*TAKEN, "unread_formal", "local", "local_node", "sparse", ""])
def test_a_name_of_the_model_is_not_given(name):
    model = onnx.parser.parse_model(MODEL)
    model.graph.sparse_initializer.add().values.name = "sparse"
    assert Names(model).fresh(name) == f"{name}_1"


def test_no_name_is_given_twice():
    names = Names(onnx.parser.parse_model(MODEL))
    assert [*map(names.fresh, ["x", "x_1", "x", "x", "x_2"])] == ["x", "x_1", "x_2", "x_3", "x_2_1"]
