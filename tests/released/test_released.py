"""What released versions offered and wrote still works. Each has a folder, which it wrote itself.

Plans hold NVIDIA's kernels, so only our own parts of plans and bundles are kept here.
"""

import dataclasses
import inspect
import io
import json
import pkgutil
import re
import shutil
import zipfile
from pathlib import Path

import pytest
import typer

from onnx2trt_layers.bench.runs import Benchmark
from onnx2trt_layers.cli import app
from onnx2trt_layers.cli.trtexec_flags import translate
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline.cache.entries import Entry
from onnx2trt_layers.runtime.bundle import Bundle
from onnx2trt_layers.runtime.plan_tag import make_tag, read_tag, settings_of
from onnx2trt_layers.runtime.timing import Latency
from tests.support.released import json_reports, keys

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/api.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def listed(release, part):
    return json.loads((release / "api.json").read_text())[part]


def test_names_and_members(release):
    for module, names in listed(release, "names").items():
        assert set(names.split()) <= set(pkgutil.resolve_name(module).__all__)
        assert all(pkgutil.resolve_name(f"{module}.{name}") for name in names.split())
    for name, members in listed(release, "members").items():
        kind = pkgutil.resolve_name(name)
        present = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
        assert set(members.split()) <= present, name


def test_arguments_keep_their_places_and_defaults(release):
    for name, old in listed(release, "signatures").items():
        now = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
        spelled = {
            str(each.replace(annotation=each.empty)): each.kind is each.KEYWORD_ONLY for each in now
        }
        before = re.split(r", (?=\*|\w+(?:=|,|$))", old)
        keywords = next((i for i, each in enumerate(before) if each.startswith("*")), len(before))
        places = [each for each, by_keyword in spelled.items() if not by_keyword]
        assert places[:keywords] == before[:keywords], name
        assert set(before) - {"*"} <= spelled.keys(), name
        assert all("=" in each or "*" in each for each in spelled.keys() - set(before)), name


def test_flags(release):
    commands = typer.main.get_command(app).commands
    for name, flags in listed(release, "flags").items():
        now = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert set(flags.split()) <= now, name
    ours = {flag for p in commands["convert"].params for flag in p.opts}
    for flag in listed(release, "translated").split():
        words = translate([f"{flag.rstrip('=')}=trt"])
        assert {word.partition("=")[0] for word in words} <= ours, flag


def test_json_keys(release, tmp_path):
    reports = json_reports(tmp_path)
    for name, paths in listed(release, "json_keys").items():
        assert set(paths.split()) <= keys(reports[name]), name
    timed = {field.name for kind in (Benchmark, Latency) for field in dataclasses.fields(kind)}
    assert set(listed(release, "bench_keys").split()) <= timed


def test_the_name_of_a_plan(release):
    name = (release / "plan-name.txt").read_text()
    forms = {"quantization": "exact", "deconvolution": "layer"}
    settings = Settings("bf16", ("Relu",), forms, fallback="onnxruntime")
    assert settings_of(name, Settings()) == settings
    assert read_tag(name)["tensors"]["k_out"] == {"name": "k", "dtype": "int16"}
    assert make_tag(read_tag(name)["tensors"], settings) == name


def test_the_manifest_of_a_bundle(release):
    manifest = (release / "manifest.json").read_text()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", manifest)
        for step in json.loads(manifest)["steps"]:
            if "file" in step:
                archive.writestr(step["file"], b"a plan")
    again = Bundle.unpack(content.getvalue()).pack()
    assert zipfile.ZipFile(io.BytesIO(again)).read("manifest.json").decode() == manifest


def test_an_entry_of_the_cache(release, tmp_path):
    shutil.copy(release / "cache.entry", tmp_path)
    plan, report = Entry(tmp_path, "cache").read()
    assert (plan, report.accuracy.passed, report.inputs[0].shapes.max) == (b"a plan", True, (16, 3))
