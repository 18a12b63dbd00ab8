"""What released versions wrote still opens. Each has a folder, which its own code filled.

Plans hold NVIDIA's kernels, so only our own parts of plans and bundles are kept here.
"""

import io
import json
import shutil
import struct
import zipfile
from pathlib import Path

import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline.cache.entries import Entry
from onnx2trt_layers.runtime import kernel_cache
from onnx2trt_layers.runtime.bundle import Bundle
from onnx2trt_layers.runtime.picks_file import Picks, read_picks
from onnx2trt_layers.runtime.plan_tag import find_tag, make_tag, read_tag, settings_of
from tests.support.files import EXAMPLE, command, parse, save
from tests.support.released import keys

HERE = Path(__file__).parent


def for_each(pattern):
    paths = sorted(HERE.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(HERE)))


def plan_named(path):
    """A plan's header and its name, which are all that is read without a GPU."""
    return struct.pack("<4s12xQ4B", b"vtrt", 0, 1, 6, 1, 120) + path.read_bytes()


@for_each("plan-name.txt")
def test_the_name_of_a_plan(path):
    name = find_tag(plan_named(path))
    forms = {"quantization": "exact", "deconvolution": "layer"}
    settings, tag = Settings("bf16", ("Relu",), forms, fallback="onnxruntime"), read_tag(name)
    assert settings_of(name, Settings()) == settings
    assert tag["tensors"]["k_out"] == {"name": "k", "dtype": "int16"}
    assert read_tag(make_tag(tag["tensors"], Attempt(settings))).items() <= tag.items()


@for_each("other-forms-plan-name.txt")
def test_the_forms_that_have_no_flag(path):
    forms = {"branches": "both_branches", "quantization": "exact"}
    assert settings_of(path.read_text(), Settings()).forms == forms


def test_the_description_in_a_plan():
    engine = o2t.load_engine(plan_named(HERE / "65a3382" / "plan-name.txt"))
    assert [(x.name, x.dtype, x.plan_name) for x in engine.outputs] == [
        ("y", "float32", None),
        ("k", "int16", "k_out"),
    ]
    assert (engine.precision, engine.inputs[0].shapes.max) == ("bf16", (16, 3))


@for_each("refittable-plan-name.txt")
def test_the_recipe_of_a_refittable_plan(path):
    body = "{ p = Mul(x, w)  r = Relu(p)  y = NonZero(r) }"
    model = parse(f"(float[n,3] x) => (y) <float[3] w = {{4, 5, -6}}> {body}")
    old = o2t.load_engine(plan_named(path))
    new = o2t.refit(model, old, verify=False)
    assert (new.inputs, new.outputs, new.profiles) == (old.inputs, old.outputs, old.profiles)
    assert read_tag(find_tag(new.plan))["settings"] == read_tag(path.read_text())["settings"]


@for_each("manifest*.json")
def test_the_manifest_of_a_bundle(path):
    old = json.loads(path.read_text())
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", path.read_text())
        for step in (step for step in old["steps"] if "file" in step):
            archive.writestr(step["file"], b"a plan")
    bundle = Bundle.unpack(content.getvalue())
    new = json.loads(zipfile.ZipFile(io.BytesIO(bundle.pack())).read("manifest.json"))
    assert Bundle.unpack(bundle.pack()) == bundle
    assert new["version"] == 2
    for before, after in zip(old.pop("steps"), new["steps"], strict=True):
        assert before.items() <= after.items()
    assert (old | {"version": 2}).items() <= new.items()


@for_each("report.json")
def test_a_json_report_keeps_its_keys_as_long_as_its_version(path, tmp_path):
    model = save(parse("(float[n,3] x) => (y) { y = Relu(x) }"), tmp_path)
    old, new = json.loads(path.read_text()), json.loads(command("convert", model, "--json").stdout)
    assert new["format_version"] > old["format_version"] or keys(old) <= keys(new)


@for_each("cache.entry")
def test_an_entry_of_the_cache(path, tmp_path):
    shutil.copy(path, tmp_path)
    plan, report = Entry(tmp_path, "cache").read()
    assert (plan, report.accuracy.passed, report.inputs[0].shapes.max) == (b"a plan", True, (16, 3))


@for_each("picks.json")
def test_a_file_of_picks(path):
    forms = (("convolution", "/stem/Conv", "space to depth"),)
    assert read_picks(path) == Picks("fp16", ("89",), forms)


@for_each("cache.kernels")
def test_a_file_of_kernels(path, tmp_path):
    assert kernel_cache.read(Path(shutil.copy(path, tmp_path))) == b"some kernels"


@for_each("config.toml")
def test_a_config_file(path, tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "model.onnx")
    assert command("convert", "--config", shutil.copy(path, tmp_path), "--no-verify").exit_code == 0
    usual, small = (o2t.load_engine(tmp_path / f"engines/{n}.engine") for n in ("model", "small"))
    assert (usual.precision, usual.inputs[0].shapes.max) == ("fp16", (4, 64, 64, 3))
    assert (small.precision, len(small.profiles)) == ("fp32", 2)
