import json
import os
import textwrap
from types import ModuleType

import numpy as np
import onnx
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers import toolkit
from onnx2trt_layers.layers.plugin import field_arrays
from tests.support.files import EXAMPLE, command, parse, run_python, save
from tests.support.harness import trt

SNAKE_PLUGIN = EXAMPLE.with_name("snake_plugin.py")
HEADER = '<ir_version: 8, opset_import: ["": 17, "example": 1]>'
SNAKE = "g (float[n,3] x) => (float[n,3] y) { y = example.Snake<alpha = 0.5>(x) }"
SNAKE_BODY = """<domain: "example", opset_import: ["": 17]> Snake<alpha>(x) => (y) {
    a = Constant<value_float: float = @alpha>()  ax = Mul(a, x)  s = Sin(ax)
    ss = Mul(s, s)  part = Div(ss, a)  y = Add(x, part) }"""
RELU = "(float[2,3] x) => (float[2,3] y) { y = Relu(x) }"
IMPORTS = "from onnx2trt_layers.toolkit import *\n"
RELU_PLUGIN = IMPORTS + '@converter("Relu")\ndef relu(net, x):\n    return maximum(x, 0)\n'


@o2t.converter("Relu")
def relu_by_maximum(net, x):
    return toolkit.maximum(x, 0)


@o2t.converter("Relu")
def wrong_relu(net, x):
    return x * 2


def notes(engine):
    return [note.text for note in engine.report.notes]


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_a_local_function_is_the_reference_for_a_custom_operator(precision):
    model = onnx.parser.parse_model(HEADER + SNAKE + SNAKE_BODY)
    engine = o2t.convert(model, converters=[SNAKE_PLUGIN], precision=precision)
    assert engine.report.accuracy.passed
    assert "Converted by snake_plugin.snake." in notes(engine)


def test_the_local_function_exposes_a_wrong_converter():
    @o2t.converter("Snake", domain="example")
    def forgets_alpha(net, x, *, alpha):
        return x + toolkit.unary("SIN", x) * toolkit.unary("SIN", x)

    model = onnx.parser.parse_model(HEADER + SNAKE + SNAKE_BODY)
    assert not o2t.verify(model, converters=[forgets_alpha]).passed


def test_without_a_reference_the_check_says_that_it_cannot_run(tmp_path):
    model = save(onnx.parser.parse_model(HEADER + SNAKE), tmp_path)
    refused = command("convert", model)
    assert refused.exit_code == 1
    assert "--plugin" in refused.stderr
    assert "TensorRT plugin" in refused.stderr
    unchecked = command("convert", model, "--plugin", SNAKE_PLUGIN)
    assert unchecked.exit_code == 3
    assert "onnxruntime cannot load the model" in unchecked.stderr
    assert "--no-verify" in unchecked.stderr
    assert command("convert", model, "--plugin", SNAKE_PLUGIN, "--no-verify").exit_code == 0


def test_a_converter_serves_only_the_conversion_that_is_given_it(tmp_path):
    assert not o2t.verify(parse(RELU), converters=[wrong_relu]).passed
    assert o2t.verify(parse(RELU)).passed
    (tmp_path / "ops.py").write_text(RELU_PLUGIN)
    model = save(parse(RELU), tmp_path)
    result = command("convert", model, "--plugin", tmp_path / "ops.py", "--verbose")
    assert "Converted by ops.relu" in result.stdout
    assert "Converted by" not in command("convert", model).stdout


def test_a_module_gives_all_its_converters():
    module = ModuleType("ops")
    module.relu = relu_by_maximum
    assert "relu_by_maximum" in notes(o2t.convert(parse(RELU), converters=[module]))[0]


def test_an_override_for_later_opsets_leaves_earlier_ones_alone():
    @o2t.converter("Relu", since=14)
    def wrong(net, x):
        return -x

    assert o2t.verify(parse(RELU, opset=13), converters=[wrong]).passed
    assert not o2t.verify(parse(RELU, opset=14), converters=[wrong]).passed


@pytest.mark.parametrize(
    ("converters", "message"),
    [
        ([relu_by_maximum, wrong_relu], "Both .*relu_by_maximum and .*wrong_relu convert Relu"),
        ([notes], "'notes' is not a function marked"),
        (["missing.py"], "Cannot read the plugin 'missing.py'"),
    ],
)
def test_wrong_converters(converters, message):
    with pytest.raises(o2t.UsageError, match=message):
        o2t.convert(parse(RELU), converters=converters)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(:", "fails to load: SyntaxError"),
        ("import no_such_module", "in line 2 of ops.py: ModuleNotFoundError"),
        ("raise SystemExit(0)", "fails to load"),
        ("def relu(net, x): return x", "has no function marked with @converter"),
        ("@converter\ndef relu(net, x): return x", "Name the operator"),
        ("@converter('Relu')\ndef relu(net, x, **rest): return x", "unusable signature"),
        ("@converter('Relu')\ndef relu(net, x): return x.nope", "line 3 of ops.py: AttributeError"),
        ("@converter('Relu')\ndef relu(net, x): x * 2", "returns NoneType"),
        ("@converter('Relu')\ndef relu(net, x): return x.tensor", "returns ITensor"),
    ],
)
def test_a_broken_plugin_is_named(tmp_path, source, message):
    (tmp_path / "ops.py").write_text(IMPORTS + source)
    result = command("convert", save(parse(RELU), tmp_path), "--plugin", tmp_path / "ops.py")
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_installed_package_adds_converters(tmp_path):
    record = tmp_path / "acme_ops-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-ops\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        textwrap.dedent("""
            [onnx2trt_layers.converters]
            acme = acme_ops
        """)
    )
    model = save(parse(RELU), tmp_path)

    def convert(source):
        (tmp_path / "acme_ops.py").write_text(source)
        path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
        arguments = ["-m", "onnx2trt_layers", "convert", model, "--json"]
        return json.loads(run_python(*arguments, env=os.environ | {"PYTHONPATH": path}).stdout)

    assert convert(RELU_PLUGIN)["notes"][0]["text"] == "Converted by acme_ops.relu."
    assert "uninstall the package acme-ops" in convert("1 / 0")["error"]


def test_attributes_take_the_types_of_a_tensorrt_plugins_fields():
    kinds = trt.PluginFieldType
    declared = [
        trt.PluginField(name, np.zeros(1, np.int32), kind)
        for name, kind in {"sizes": kinds.INT32, "gain": kinds.FLOAT32, "mode": kinds.CHAR}.items()
    ]
    arrays = field_arrays(declared, {"sizes": [3, -4], "gain": 2, "mode": "up"})
    np.testing.assert_array_equal(arrays["sizes"][0], np.array([3, -4], np.int32), strict=True)
    np.testing.assert_array_equal(arrays["gain"][0], np.array([2], np.float32), strict=True)
    assert arrays["mode"][0].tobytes() == b"up\0"
    for misfit in ({"sizes": 2**40}, {"sizes": 0.5}, {"gain": "high"}, {"other": 1}):
        with pytest.raises(o2t.Unsupported, match="no field that holds"):
            field_arrays(declared, misfit)
