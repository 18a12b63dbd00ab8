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


def examples(page):
    """Gives the language and the text of each example that can run here."""
    found = re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [each for each in found if NEEDS_GPU not in each[1] or unusable_gpu(trt) is None]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "model.onnx")
    detector.write(tmp_path / "detector.onnx")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run_in_their_order(page, folder):
    namespace = {"__name__": "example"}
    for language, block in examples(page):
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
            continue
        for line in re.findall(r"^\$ (.*)", block, re.MULTILINE):
            words = shlex.split(line, comments=True)
            result = command(*words[words[0] == "onnx2trt-layers" :])
            assert result.exit_code == 0, f"{line}\n{result.stderr}"


def anchors(page):
    """Gives what may follow the # in a link to one of the page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in index] == []


def test_every_flag_is_described():
    import typer

    text = "".join(page.read_text() for page in PAGES)
    commands = typer.main.get_command(app).commands.values()
    flags = {
        p.opts[0] for c in commands for p in c.params if p.opts[0].startswith("--") and not p.hidden
    }
    assert {flag for flag in flags if flag not in text and f"--no-{flag[2:]}" not in text} == set()
