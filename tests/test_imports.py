"""import-linter holds the order of the rooms. These hold what it cannot see."""

import graphlib
import os
import re

import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.runtime.runner import unusable_gpu
from tests.support.files import parse, run_python
from tests.support.harness import trt

RUN_A_PLAN = """
import sys, onnx2trt_layers as o2t
engine = o2t.load_engine(sys.argv[1])
try:
    assert engine.run({"x": [1, -2]})["y"].tolist() == [-1, 2]
except o2t.EngineError:
    assert sys.argv[2] != "None"
print(isinstance(engine, o2t.Engine), [name for name in sys.modules if name.startswith("onnx")])
"""


def test_no_circle_runs_through_a_package_and_its_own_modules():
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("onnx2trt_layers", "converters", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 200


def test_running_a_plan_imports_neither_onnx_nor_onnxruntime(tmp_path):
    path = tmp_path / "model.engine"
    o2t.convert(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), verify=False).save(path)
    result = run_python("-c", RUN_A_PLAN, path, unusable_gpu(trt))
    assert result.stdout.startswith("True"), result.stderr
    loaded = set(re.findall(r"'(\w+)", result.stdout))
    assert loaded == {"onnx2trt_layers"}


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_before_onnxruntime_starts_unless_the_user_chose(given, seen):
    name = "ORT_DISABLE_TELEMETRY"
    env = {key: value for key, value in (os.environ | {name: given}).items() if value is not None}
    code = f"import os, sys, onnx2trt_layers; print(os.environ['{name}'], *sys.modules)"
    value, *modules = run_python("-c", code, env=env).stdout.split()
    assert (value, "onnxruntime" in modules) == (seen, False)
