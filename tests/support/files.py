"""Models as files, and the commands as a user runs them."""

import subprocess
import sys
from pathlib import Path

import onnx
from typer.testing import CliRunner

from onnx2trt_layers.cli import app

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "models" / "examples" / "upsampler.onnx"
#: It starts as an engine does, so a run may replace it.
OLD_PLAN = b"vtrt\0\0\0\0earlier"


def parse(text, opset=17, **weights):
    """A model from ONNX's text syntax, starting at the graph's signature."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "my": 1]> g {text}'
    )
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def save(model, folder, name="model.onnx"):
    path = folder / name
    path.write_bytes(model.SerializeToString())
    return path


def command(*args):
    """Runs `onnx2trt-layers` in this process. An error that would be a traceback is raised."""
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def run_python(*args, **options):
    """Runs Python in a process of its own, from the repository's root."""
    options = {"cwd": ROOT, "timeout": 300, **options}
    return subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, **options
    )
