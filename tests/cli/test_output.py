"""What a person reads: the report, the progress, a failure and the help."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from onnx2trt_layers.runtime.runner import unusable_gpu
from tests.support.faults import plugin_file, residual_model, wrong_slope
from tests.support.files import EXAMPLE, ROOT, command, parse, run_python, save
from tests.support.harness import trt

RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"
NOTING = """
from onnx2trt_layers import converter

@converter("Relu")
def relu(net, x):
    net.note("Act on this.")
    net.remark("Just so you know.")
    return x
"""


def test_a_passing_conversion_is_short(tmp_path):
    result = command("convert", EXAMPLE, "-o", tmp_path, "--max-shapes=image:2x24x40x3")
    assert result.exit_code == 0
    assert len((result.stderr + result.stdout).splitlines()) <= 20


@pytest.mark.models
def test_a_real_model_is_short_too(tmp_path):
    from models.catalog import fetch

    result = command("convert", fetch("ppocr-cls"), "-o", tmp_path)
    assert result.exit_code == 0
    assert len((result.stderr + result.stdout).splitlines()) <= 20


def test_each_flag_has_its_share_of_the_notes(tmp_path):
    (plugin := tmp_path / "noting.py").write_text(NOTING)
    words = "convert", save(parse(RELU), tmp_path), "--plugin", plugin, "--no-verify"
    usual, verbose, quiet = (command(*words, *flags) for flags in ([], ["-v"], ["-q"]))
    assert ("Act on this" in usual.stdout, "Just so" in usual.stdout) == (True, False)
    assert "Just so" in verbose.stdout
    assert (quiet.stdout, "Warning: Act on this" in quiet.stderr) == ("", True)
    notes = json.loads(command(*words, "--json").stdout)["notes"]
    assert [note["needs_action"] for note in notes[:2]] == [True, False]


def test_quiet_prints_only_what_went_wrong(tmp_path):
    good = save(parse(RELU), tmp_path)
    result = command("convert", good, "-q", "--warmUp=0")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")
    assert command("convert", good, "-q", "--shapes=z:1").stderr.startswith("Error: ")


def test_a_simulation_does_not_look_like_a_run_on_the_gpu(tmp_path):
    words, ran = ("convert", save(parse(RELU), tmp_path)), unusable_gpu(trt) is None
    text, report = command(*words).stdout, json.loads(command(*words, "--json").stdout)
    assert ("Checked on the GPU" in text, "Only simulated" in text) == (ran, not ran)
    assert report["accuracy"]["checked_on"] == ("gpu" if ran else "cpu_simulation")


def test_a_failure_is_printed_once(tmp_path):
    model, plugin = save(residual_model(), tmp_path), plugin_file(tmp_path, wrong_slope)
    result = command("convert", model, "--plugin", plugin)
    lines = (result.stdout + result.stderr).splitlines()
    assert (result.exit_code, len(lines)) == (3, len(set(lines)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_has_one_live_line(tmp_path):
    ours, theirs = os.openpty()
    words = [sys.executable, "-m", "onnx2trt_layers", "convert", save(parse(RELU), tmp_path)]
    shown, env = b"", os.environ | {"TERM": "xterm"}
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=theirs, env=env):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert re.search(rb"\d:\d\d:\d\d\S* [A-Z]", shown)
    assert shown.count(b"\n") <= 1


@pytest.mark.parametrize(
    ("operator", "flags"),
    [("Relu", []), ("Relu", ["--shapes=z:1"]), ("Relu", ["--shapes=*:3"]), ("my.Odd", [])],
)
def test_a_name_cannot_forge_a_line(tmp_path, operator, flags):
    model = parse(RELU.replace("Relu", operator))
    node, name = model.graph.node[0], "x\nWrote forged\r\x1b[2J"
    node.name = node.input[0] = model.graph.input[0].name = name
    result = command("convert", save(model, tmp_path), *flags)
    shown = result.stdout + result.stderr
    assert r"x\nWrote forged\r\x1b[2J" in shown
    assert "\nWrote forged" not in shown


def test_any_name_prints_in_latin_1(tmp_path):
    model = parse(RELU)
    model.graph.output[0].name = model.graph.node[0].output[0] = "größe 输出"
    words = "-m", "onnx2trt_layers", "convert", save(model, tmp_path), "--no-verify"
    result = run_python(
        *words, env=os.environ | {"PYTHONIOENCODING": "latin-1"}, encoding="latin-1"
    )
    assert (result.returncode, r"größe \u8f93\u51fa" in result.stdout) == (0, True)


def test_the_help_is_grouped_with_the_common_flags_first():
    text = command("convert", "--help").stdout
    parts = ["Common options:", "--output", "--fp16 ", "Input shapes:", "Deployment:", "--reduce"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
