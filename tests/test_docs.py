"""The examples in the README and the docs run as they stand."""

import re
import shlex
import shutil

import pytest

from models import detector
from onnx2trt_layers.cli import app
from onnx2trt_layers.runtime.runner import unusable_gpu
from tests.support.files import EXAMPLE, ROOT, command
from tests.support.harness import trt

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "models" / "README.md"]
NEEDS_GPU = "# Needs a GPU"


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [block for block in found if NEEDS_GPU not in block or unusable_gpu(trt) is None]


def pages_with(language):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if f"```{language}\n" in page.read_text()],
        ids=lambda page: page.name,
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "model.onnx")
    detector.write(tmp_path / "detector.onnx")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pages_with("python")
def test_python_examples(page, folder):
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    assert len(namespace) > 2


@pages_with("console")
def test_commands(page, folder):
    for line in re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        words = shlex.split(line, comments=True)
        result = command(*words[words[0] == "onnx2trt-layers" :])
        assert result.exit_code == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_flag_is_described():
    import typer

    text = "".join(page.read_text() for page in PAGES)
    commands = typer.main.get_command(app).commands.values()
    flags = {
        p.opts[0] for c in commands for p in c.params if p.opts[0].startswith("--") and not p.hidden
    }
    assert {flag for flag in flags if flag not in text and f"--no-{flag[2:]}" not in text} == set()
