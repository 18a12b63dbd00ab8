"""What the user docs of the last release show still works: names, arguments, flags, JSON keys."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import typer

from onnx2trt_layers.cli import app
from onnx2trt_layers.cli.trtexec_flags import translate
from tests.support.released import json_reports, keys

DOCUMENTED = json.loads(Path(__file__).with_name("documented.json").read_text())


def test_names_and_members():
    for module, names in DOCUMENTED["names"].items():
        assert set(names.split()) <= set(pkgutil.resolve_name(module).__all__)
        assert all(pkgutil.resolve_name(f"{module}.{name}") for name in names.split())
    for name, members in DOCUMENTED["members"].items():
        kind = pkgutil.resolve_name(name)
        present = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
        assert set(members.split()) <= present, name


def test_arguments_keep_their_places_and_defaults():
    for name, old in DOCUMENTED["signatures"].items():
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


def test_flags():
    commands = typer.main.get_command(app).commands
    for name, flags in DOCUMENTED["flags"].items():
        now = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert set(flags.split()) <= now, name
    ours = {flag for p in commands["convert"].params for flag in p.opts}
    for flag in DOCUMENTED["translated"].split():
        words = translate([f"{flag.rstrip('=')}=trt"])
        assert {word.partition("=")[0] for word in words} <= ours, flag


def test_json_keys(tmp_path):
    reports = json_reports(tmp_path)
    for name, paths in DOCUMENTED["json_keys"].items():
        assert set(paths.split()) <= keys(reports[name]), name
