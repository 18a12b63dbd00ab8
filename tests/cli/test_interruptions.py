"""Signals and full disks, in a real process."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.files import OLD_PLAN, ROOT, parse, run_python, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")

# Stands for a slow disk, on which a write may outlast any signal.
SLOW_DISK = """
import os, pathlib, signal, time
from onnx2trt_layers import graph_pass

@graph_pass
def nothing(graph):
    pass

def fsync(file):
    if {is_stuck}:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pathlib.Path(__file__).with_name("writing").touch()
    time.sleep(100)

os.fsync = fsync
"""
# Ctrl-C comes just as TensorRT's builder logs something.
CTRL_C_IN_A_BUILD = """
import logging, signal, sys, traceback
import onnx2trt_layers

class Interrupt(logging.Handler):
    def emit(self, record):
        if any(frame.name == "build_plan" for frame in traceback.extract_stack()):
            log.removeHandler(self)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
log = logging.getLogger("onnx2trt_layers.tensorrt")
log.setLevel(logging.DEBUG)
log.addHandler(Interrupt())
try:
    onnx2trt_layers.convert(sys.argv[1], verify=False)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture
def model(tmp_path):
    return save(parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path)


def start(*args, **options):
    words = [sys.executable, "-m", "onnx2trt_layers", *args]
    return subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(("kill", "is_stuck"), [(os.kill, True), (os.killpg, False)])
def test_sigterm_in_a_write_leaves_no_partial_file(tmp_path, model, kill, is_stuck):
    engine, plugin = tmp_path / "model.engine", tmp_path / "slow.py"
    engine.write_bytes(OLD_PLAN)
    plugin.write_text(SLOW_DISK.format(is_stuck=is_stuck))
    with start("convert", model, "--no-verify", "--plugin", plugin, process_group=0) as process:
        while not (tmp_path / "writing").exists() and process.poll() is None:
            time.sleep(0.02)
        assert len(list(tmp_path.glob(".*.partial"))) == 1
        kill(process.pid, signal.SIGTERM)
        assert process.wait(20) == -signal.SIGTERM
        assert (list(tmp_path.glob(".*")), engine.read_bytes()) == ([], OLD_PLAN)
        assert "Error" not in process.stderr.read()


def test_ctrl_c_in_a_build_is_neither_printed_nor_lost(model):
    result = run_python("-c", CTRL_C_IN_A_BUILD, model)
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


@pytest.mark.parametrize("flags", [["--json"], []])
def test_a_report_into_a_full_disk(model, flags):
    with open("/dev/full", "w") as full, start("convert", model, *flags, stdout=full) as process:
        errors = process.stderr.read()
    assert process.returncode == 2
    assert errors.endswith("Error: Cannot write the report to stdout: No space left on device.\n")
    assert "Traceback" not in errors
