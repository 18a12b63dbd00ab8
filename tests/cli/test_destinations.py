"""No output may replace a file that the run reads."""

import py_compile
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.files import command, parse, save

PLUGIN = "import onnx2trt_layers as o\n@o.graph_pass\ndef nothing(graph): pass\n"


def model(folder, name="model.onnx", weights="weights.bin"):
    text = "(float[2, 3] x) => (float[2, 400] y) { y = MatMul(x, w) }"
    proto = parse(text, w=np.ones((3, 400), "f4"))
    (folder / weights).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, folder / name, save_as_external_data=True, location=weights)
    return folder / name


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(folder, *args):
    before = contents(folder)
    result = command(*args)
    assert (result.exit_code, "which this run reads" in result.stderr) == (2, True), result.stderr
    assert contents(folder).items() >= before.items()


@pytest.mark.parametrize("flag", ["-o", "--report", "--save-inputs", "--reduce"])
@pytest.mark.parametrize(
    "victim", ["model.onnx", "weights.bin", "link", "a.npz", "b.npy", "set/input_0.pb", "plugin.py"]
)
def test_each_output_and_each_file_that_is_read(tmp_path, monkeypatch, flag, victim):
    monkeypatch.chdir(tmp_path)
    x = np.ones((2, 3), "f4")
    np.savez("a.npz", x=x)
    np.save("b.npy", x)
    Path("set").mkdir()
    save(onnx.numpy_helper.from_array(x), Path("set"), "input_0.pb")
    Path("plugin.py").write_text(PLUGIN)
    Path("link").symlink_to("weights.bin")
    reads = ["--inputs", "a.npz", "--inputs", "x=b.npy", "--inputs", "set", "--plugin", "plugin.py"]
    assert_refused(tmp_path, "convert", model(tmp_path), *reads, flag, victim)


@pytest.mark.parametrize("weights", ["model/1/model.plan", "model/config.pbtxt"])
def test_a_triton_repository(tmp_path, weights):
    assert_refused(tmp_path, "convert", model(tmp_path, weights=weights), "--triton", tmp_path)


def test_the_weights_of_a_later_model(tmp_path):
    first, second = model(tmp_path, "a.onnx"), model(tmp_path, "b.onnx", weights="a.engine")
    assert_refused(tmp_path, "convert", first, second)


@pytest.mark.parametrize("victim", ["weights.bin", "old.engine"])
def test_verify(tmp_path, victim):
    (engine := tmp_path / "old.engine").write_bytes(b"a plan")
    assert_refused(tmp_path, "verify", model(tmp_path), engine, "--report", tmp_path / victim)


def test_earlier_engines_are_still_replaced(tmp_path):
    models = model(tmp_path, "a.onnx"), model(tmp_path, "b.onnx", weights="b.bin")
    (tmp_path / "a.engine").write_bytes(b"old")
    assert command("convert", *models, "--no-verify").exit_code == 0
    assert (tmp_path / "a.engine").read_bytes() != b"old"


@pytest.mark.parametrize("victim", ["helper_of_plugin.py", "table.npy"])
def test_what_a_plugin_reads(tmp_path, monkeypatch, victim):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    np.save("table.npy", np.ones(3))
    Path("helper_of_plugin.py").write_text("import numpy\nTABLE = numpy.load('table.npy')")
    py_compile.compile("helper_of_plugin.py")
    Path("plugin.py").write_text(f"import helper_of_plugin\n{PLUGIN}")
    assert_refused(tmp_path, "convert", model(tmp_path), "--plugin", "plugin.py", "-o", victim)
    del sys.modules["helper_of_plugin"]
