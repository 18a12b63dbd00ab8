import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import onnx2trt_layers
from onnx2trt_layers import ConversionError, converter
from onnx2trt_layers.files import REDUCED_MODEL
from onnx2trt_layers.network import Network, Value
from tests.support.faults import MIDDLE, crashing, plugin_file, residual_model, unbuildable
from tests.support.files import EXAMPLE, ROOT, command, run_python, save
from tests.support.graphs import Graph
from tests.support.harness import trt

only_rtx = pytest.mark.skipif(trt.__name__ != "tensorrt_rtx", reason="a limit of TensorRT-RTX")
only_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@only_rtx
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_a_failed_build_names_its_node(capfd, precision):
    options = {"converters": [unbuildable], "max_shapes": {"x": (4, 3, 5, 6)}}
    if precision:
        options |= {"precision": precision, "keep_fp32": [MIDDLE, "Add_14"]}
    with pytest.raises(ConversionError, match=f"(?s)Dilated.*at node '{MIDDLE}'") as raised:
        onnx2trt_layers.convert(residual_model(), verify=False, **options)
    assert [(r.node, r.operator) for r in raised.value.refusals] == [(MIDDLE, "LeakyRelu")]
    assert capfd.readouterr().err.count("Internal Error") <= 1  # None from the search.


@converter("Abs")
def integer_power(net: Network, x: Value) -> Value:
    """The builder finds no kernel for a power of int8 tensors."""
    narrow = net.output_of(net.layer("cast", x, trt.int8))
    power = net.layer("elementwise", narrow, narrow, trt.ElementWiseOperation.POW)
    return net.add("cast", net.output_of(power), trt.float32, dtype=x.dtype, shape=x.shape)


@only_rtx
def test_a_sequence_between_nodes_does_not_mislead_the_search():
    g = Graph()
    x = g.input((3, 4))
    held = g.op("SequenceConstruct", x, x)
    for op in ("Relu", "Neg", "Abs", "Sin", "Cos"):
        x = g.op(op, x)
    model, _ = g.finish(g.op("Add", x, g.op("SequenceAt", held, np.int64(1))))
    with pytest.raises(ConversionError, match="at node 'Abs_3'"):
        onnx2trt_layers.convert(model, converters=[integer_power], verify=False)


def nodes_of(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return [node.name for node in model.graph.node]


@only_rtx
def test_the_reduced_model_fails_alike(tmp_path):
    plugin, reduced = plugin_file(tmp_path, unbuildable), tmp_path / "reduced.onnx"
    model = save(residual_model(), tmp_path)
    result = command("convert", model, "--plugin", plugin, "--no-verify", "--reduce", reduced)
    assert result.exit_code == 1
    assert "with 1 of the 15 nodes" in result.stderr
    assert nodes_of(reduced) == [MIDDLE]
    assert REDUCED_MODEL.recognizes(reduced), "the next --reduce may replace it"
    assert "Dilated" in command("convert", reduced, "--plugin", plugin, "--no-verify").stderr
    assert command("convert", reduced).exit_code == 0


@only_rtx
def test_a_failure_of_two_nodes_keeps_both_and_their_external_weights(tmp_path):
    plugin, reduced = tmp_path / "pair.py", tmp_path / "out" / "reduced.onnx"
    plugin.write_text(
        "from onnx2trt_layers import converter\n"
        "from tests.support import faults\n"
        "@converter('LeakyRelu')\n"
        "def after_a_layer(net, x, *, alpha):\n"
        "    if x.tensor.is_network_input:\n"
        "        return x\n"
        "    return faults.unbuildable(net, x, alpha=alpha)\n"
    )
    model = residual_model()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    reduced.parent.mkdir()
    command(
        "convert", tmp_path / "model.onnx", "--plugin", plugin, "--no-verify", "--reduce", reduced
    )
    assert nodes_of(reduced) == ["Conv_6", MIDDLE]


@only_posix
def test_the_command_outlives_a_crash(tmp_path):
    model, reduced = save(residual_model(), tmp_path), tmp_path / "reduced.onnx"
    flags = ["--plugin", plugin_file(tmp_path, crashing), "--reduce", reduced, "--json"]
    result = run_python("-m", "onnx2trt_layers", "convert", model, *flags)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    report = json.loads(result.stdout)
    assert "SIGABRT" in report["error"]
    assert [refusal["node"] for refusal in report["refusals"]] == [MIDDLE]
    assert nodes_of(reduced) == [MIDDLE]
    assert not model.with_suffix(".engine").exists()


@only_posix
def test_a_crash_does_not_cost_the_other_models(tmp_path):
    models = [save(residual_model(), tmp_path), EXAMPLE]
    flags = ["--plugin", plugin_file(tmp_path, crashing), "-o", tmp_path, "--no-verify", "--json"]
    result = run_python("-m", "onnx2trt_layers", "convert", *models, *flags)
    assert [each["status"] for each in json.loads(result.stdout)["models"]] == [1, 0]


def test_children_can_be_spawned_where_there_is_no_fork(tmp_path):
    script = tmp_path / "spawning.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from onnx2trt_layers import cli\n"
        "from onnx2trt_layers.diagnosis import isolation\n"
        "isolation.START_METHOD = 'spawn'\n"
        "if __name__ == '__main__':\n"
        "    cli.main()\n"
    )
    g = Graph()
    model, _ = g.finish(g.op("LeakyRelu", g.op("Neg", g.input((3,)))))
    model.graph.node[1].name = MIDDLE
    plugin = plugin_file(tmp_path, crashing)
    result = run_python(script, "convert", save(model, tmp_path), "--plugin", plugin)
    assert f"at node '{MIDDLE}'" in result.stderr


def test_the_waiting_process_loads_nothing_heavy(tmp_path):
    code = (
        "import atexit, sys; from onnx2trt_layers.cli import main\n"
        "atexit.register(lambda: print({'numpy', 'onnx'} & set(sys.modules))); main()"
    )
    result = run_python("-c", code, "convert", EXAMPLE, "-o", tmp_path / "e", "--no-verify")
    assert result.returncode == 0
    assert result.stdout.splitlines()[-1] == "set()"


@only_posix
@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_no_process_outlives_the_command(tmp_path, ending):
    started, plugin = tmp_path / "started", tmp_path / "slow.py"
    plugin.write_text(f"import time\nopen({str(started)!r}, 'w').close()\ntime.sleep(100)\n")
    arguments = ["-m", "onnx2trt_layers", "convert", EXAMPLE, "--plugin", plugin]
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not started.exists() and process.poll() is None:
            time.sleep(0.05)
        if ending == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=20)  # The child holds the pipe open while it lives.
    assert process.returncode == (130 if ending == "ctrl-c" else -signal.SIGKILL)
    assert not errors.strip()
