"""Looking into an engine, which for our own needs no GPU."""

import importlib.util
import json

import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.target import trial_plan
from onnx2trt_layers.target.tensorrt import describe, is_rtx
from tests.runtime.test_bundle import packed
from tests.support.files import command, parse
from tests.support.harness import target, trt

MODEL = parse(
    """(float[N,3] x, int16[2] k, int64[2] s) => (float[?,?] y, int16[2] k) {
        r = Relu(x) y = Expand(r, s)
    }"""
)
NEG = parse("(float[N,3] x) => (float[N,3] y) { y = Neg(x) }")


@pytest.fixture(scope="module")
def engine():
    profiles = [{"shapes": {"x": (1, 3), "s": (rows, 3)}} for rows in (2, 5)]
    return o2t.convert(MODEL, precision="bf16", profiles=profiles, verify=False)


@pytest.fixture(scope="module")
def foreign_plan():
    network = target.create_network()
    layer = network.add_unary(network.add_input("x", trt.float16, [2]), trt.UnaryOperation.NEG)
    layer.get_output(0).name = "y"
    network.mark_output(layer.get_output(0))
    return trial_plan(network)


def test_a_loaded_engine_says_what_its_report_said(engine):
    loaded, report = o2t.load_engine(engine.plan), engine.report
    assert (loaded.inputs, loaded.outputs) == (report.inputs, report.outputs)
    assert (loaded.profiles, len(loaded.profiles)) == (report.profiles, 2)
    assert (loaded.tensorrt, loaded.precision) == (describe(trt), "bf16")


@pytest.mark.parametrize(
    ("kind", "said"), [("float", "fp32"), ("float16", "fp16"), ("int32", None)]
)
def test_the_precision_is_the_models_own_by_default(kind, said):
    model = parse(f"({kind}[2] x) => (y) {{ y = Add(x, x) }}")
    assert o2t.convert(model, verify=False).precision == said


def test_the_many_inputs_of_a_language_model_fit():
    names = [f"past_key_values.{layer}.{part}" for layer in range(48) for part in ("key", "value")]
    inputs = ", ".join(f'float[batch,8,past,64] "{name}"' for name in names)
    outputs = ", ".join(f'"present.{name}"' for name in names)
    body = " ".join(f'"present.{name}" = Neg("{name}")' for name in names)
    engine = o2t.convert(parse(f"({inputs}) => ({outputs}) {{ {body} }}"), verify=False)
    assert [each.name for each in engine.inputs] == names
    assert engine.outputs[-1].shape == ("batch", 8, "past", 64)


def test_a_bundle():
    lowered, content = packed()
    engine = o2t.load_engine(content)
    assert [each.name for each in engine.outputs] == ["boxes", "scores", "labels", "images"]
    assert (engine.inputs[0].shape[1], engine.outputs[0].shape[1:]) == (3, (4,))
    assert (engine.profiles, engine.tensorrt) == ((lowered.profile,), describe(trt))


@pytest.mark.parametrize("name", ["model.engine", "any name"])
def test_the_command(engine, tmp_path, name):
    engine.save(path := tmp_path / name)
    lines = [" ".join(line.split()) for line in command("inspect", path).stdout.splitlines()]
    assert lines[0] == f"Built by {describe(trt)}. Precision: bf16."
    assert "output k int16 [2] in the plan: int32 'k_out'" in lines
    assert "profile 1 s values: min 5x3, opt 5x3, max 5x3" in lines
    listed = json.loads(command("inspect", path, "--json").stdout)
    assert listed["inputs"] == engine.report.to_dict()["inputs"]
    assert listed["profiles"] == engine.report.to_dict()["profiles"]
    assert command("inspect", path, "--fp16").exit_code == 2


def test_another_tools_plan(foreign_plan):
    engine = o2t.load_engine(foreign_plan)
    assert engine.tensorrt == describe(trt)
    if unusable_gpu(trt):
        with pytest.raises(o2t.EngineError, match=describe(trt)):
            _ = engine.inputs
    else:
        assert [(t.name, t.dtype, t.shape) for t in engine.outputs] == [("y", "float16", (2,))]
        assert (engine.precision, engine.profiles[0].shapes["x"].max) == (None, (2,))
        np.testing.assert_array_equal(engine.run([[1, -2]])["y"], [-1, 2])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda plan: b"", "is empty"),
        (lambda plan: plan[:10], "cut off after 10 bytes"),
        (lambda plan: plan[:100], "cut off after 100 of"),
        (lambda plan: plan[:-1], "cut off"),
        (lambda plan: NEG.SerializeToString(), "not a TensorRT plan"),
        (lambda plan: packed()[1][:-9], "damaged bundle"),
    ],
)
def test_a_damaged_file_is_refused_as_it_is_loaded(engine, tmp_path, damage, cause):
    (path := tmp_path / "model.engine").write_bytes(damage(engine.plan))
    with pytest.raises(o2t.EngineError, match=cause):
        o2t.load_engine(path)
    result = command("inspect", path)
    assert (result.exit_code, cause in " ".join(result.stderr.split())) == (1, True)


@pytest.mark.skipif(not is_rtx(trt), reason="starts from a plan of TensorRT-RTX")
def test_the_plan_decides_which_tensorrt_loads_it(foreign_plan):
    assert o2t.load_engine(foreign_plan)._trt is trt
    with pytest.raises(o2t.UsageError, match=r"built by TensorRT-RTX .*so TensorRT cannot"):
        o2t.load_engine(foreign_plan, tensorrt="tensorrt")
    other = b"ftrt" + foreign_plan[4:24] + bytes([10, 8, 0, 43]) + foreign_plan[28:]
    if not importlib.util.find_spec("tensorrt"):
        with pytest.raises(
            o2t.UsageError, match=r"TensorRT 10\.8\.0\.43\. .*pip install tensorrt$"
        ):
            o2t.load_engine(other)


def test_the_precision_names_quantized_layers():
    body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(k, s, z)"
    weights = {"s": np.float32(0.1), "z": np.int8(0), "k": np.ones((32, 16), np.int8)}
    model = parse(f"(float[8,32] x) => (y) {{ {body} y = MatMul(d, w) }}", **weights)
    assert o2t.convert(model, quantization="native", verify=False).precision == "int8+fp32"
