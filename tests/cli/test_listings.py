import json

import numpy as np

from benchmarks import operator_table
from tests.support.files import EXAMPLE, command, parse, save
from tests.support.graphs import single


def json_of(*args, status=0):
    result = command(*args, "--json")
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)


def test_check_passes_a_good_model():
    assert json_of("check", EXAMPLE)["refusals"] == []
    assert "Building" not in command("check", EXAMPLE).stderr


def test_check_sees_past_a_refused_node(tmp_path):
    model = parse(
        """(float[N,3,4] x) => (float[N,3,4] y, float[N,3,4] z) <float[N,3,4] a> {
            [first] a = my.Unknown(x)
            [fine] b = Relu(a)
            [second] y = Pad<mode="sideways">(b, pads)
            [third] c = my.Untyped(x)
            [blind] z = Relu(c)
        }""",
        pads=np.zeros(6, np.int64),
    )
    path = save(model, tmp_path)
    report = json_of("check", path, status=1)
    assert [refusal["node"] for refusal in report["refusals"]] == ["first", "second", "third"]
    assert "sideways" in report["refusals"][1]["reason"]
    assert report["unchecked"] == ["blind"]
    assert "Refused: 3 of 5 nodes.\nNot checked: 1" in command("check", path).stdout


def test_a_stand_in_is_not_refused_for_being_no_constant(tmp_path):
    model = parse(
        """(float[2,3,4] x) => (float[?,?] y) <int64[1] axes> {
            [first] axes = my.Axes(x)
            [second] y = ReduceSum<keepdims=0>(x, axes)
        }"""
    )
    report = json_of("check", save(model, tmp_path), status=1)
    assert [refusal["node"] for refusal in report["refusals"]] == ["first"]


def test_check_does_not_refuse_what_stages_can_do(tmp_path):
    model = parse(
        """(float[6] x) => (int64[1,?] y, int64[1,?] z) <float[6] a> {
            y = NonZero(x)
            [first] a = my.Unknown(x)
            z = NonZero(a)
        }"""
    )
    report = json_of("check", save(model, tmp_path), status=1)
    assert [refusal["node"] for refusal in report["refusals"]] == ["first"]


def test_inspect_shows_a_layer_s_attributes(tmp_path):
    model, _ = single("Conv", (1, 3, 8, 9), np.ones((4, 3, 2, 3), "f"), strides=[2, 1])
    path = save(model, tmp_path)
    (node,) = json_of("inspect", path)["nodes"]
    (layer,) = node["layers"]
    assert (node["operator"], node["attributes"]) == ("Conv", {"strides": [2, 1]})
    assert (layer["kind"], layer["inputs"]) == ("CONVOLUTION", ["x0"])
    assert layer["outputs"] == ["float32[1, 4, 4, 7]"]
    assert layer["attributes"]["stride_nd"] == [2, 1]
    assert "stride_nd=[2,1]" in command("inspect", path).stdout


def test_inspect_takes_subgraphs_infinities_and_any_name(tmp_path):
    model = parse(
        """(float[3] x, bool c) => (float[3] y) { y = If(c) <
            then_branch = a () => (float[3] t) { [inner] t = Max(x, low) },
            else_branch = b () => (float[3] e) { e = Neg(x) }> }""",
        low=np.float32("-inf"),
    )
    model.graph.node[0].name = "\x1b[2Jtwo\nlines"
    path = save(model, tmp_path)
    assert "\\x1b[2Jtwo\\nlines (If)" in command("inspect", path).stdout
    assert "Infinity" not in command("inspect", path, "--json").stdout
    assert "inner" in [node["name"] for node in json_of("inspect", path)["nodes"] if node["layers"]]


def test_ops_lists_converters_function_bodies_and_plugins():
    plugin = EXAMPLE.with_name("snake_plugin.py")
    listed = json_of("ops", "--plugin", plugin)["operators"]
    served = {operator["name"]: operator["served_by"] for operator in listed}
    assert served["Conv"] == served["Snake"] == "converter"
    assert served["HannWindow"] == "function body"
    assert "Snake" not in command("ops").stdout


def test_the_operator_table_is_current():
    stored, fresh = operator_table.PAGE.read_text(), operator_table.page()
    if not all(release in stored for release in operator_table.RELEASES):
        stored, fresh = (text.partition(operator_table.BODIES)[0] for text in (stored, fresh))
    assert stored == fresh, "Run: make docs"
