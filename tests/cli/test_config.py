import json
import re
import shutil

import numpy as np
import pytest
import typer

from onnx2trt_layers.cli import commands
from onnx2trt_layers.cli.config_file import flags_by_model
from onnx2trt_layers.cli.destinations import destinations
from tests.support.files import EXAMPLE, ROOT, command, parse, save

SUB = "(float[n,3] a, float[n,3] b) => (float[n,3] y) { y = Sub(a, b) }"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The file's folder is not the current one."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "project").mkdir()
    for name in ("one.onnx", "two.onnx"):
        save(parse(SUB), folder, name)
    return folder


def run(text, *flags, name="convert", status=0):
    with open("project/c.toml", "wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    result = command(name, "--config", "project/c.toml", *flags, "--json")
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def understood(monkeypatch):
    """Gives what would be converted, for a file or for typed flags, without the builds."""
    requests = []

    def stop(*args):
        requests.append(flags_by_model(*args))
        raise typer.Exit

    monkeypatch.setattr(commands, "flags_by_model", stop)

    def read(text, *flags):
        if text is not None:
            with open("project/c.toml", "wb") as file:
                file.write(text if isinstance(text, bytes) else text.encode())
            flags = ("--config", "project/c.toml", *flags)
        result = command("convert", *flags)
        assert result.exit_code == 0, result.stderr
        return [(each.model, destinations(each), each.options()) for each in requests.pop()]

    return read


def test_the_example_in_the_docs(project):
    shutil.copy(EXAMPLE, project / "model.onnx")
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/command.md").read_text(), re.DOTALL)
    ranged, small = run(text)["models"]
    assert ranged["inputs"][0]["shapes"]["max"] == [4, 64, 64, 3]
    assert [p["shapes"]["image"]["max"] for p in small["profiles"]] == [
        [1, 8, 8, 3],
        [2, 16, 16, 3],
    ]
    assert {path.name for path in (project / "engines").iterdir()} == {
        "model.engine",
        "small.engine",
    }


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("precision = 'fp16'\nkeep_fp32 = ['Sub', 'x']", "--fp16 --keep-fp32 Sub,x"),
        ("verify = false\nno-static-profile = true", "--no-verify --no-static-profile"),
        ("bf16 = false\nno-verify = false\ntune = false\nversion = 1", ""),
        ("tune = true\nworkspace = 64\nrtol = 1e-3", "--tune --workspace 64M --rtol 0.001"),
        ("shapes = { a.1 = [2, 3], n = 2, 'b:0' = '2x3' }", "--shapes a.1:2x3,n:2,b:0:2x3"),
        ("max_shapes = 'a:4x3'\ntf32 = false", "--max-shapes a:4x3 --no-tf32"),
        ("set = { a = [1, 2], b = true }", "--set a=[1,2] --set b=true"),
        ("compute-capabilities = [86, 8.9]", "--compute-capabilities 86,89"),
        ("cache = 'c'\noutput = 'x.plan'", "--cache project/c -o project/x.plan"),
        ("inputs = 'a=x.npy, b:y.npy'", "--inputs a=project/x.npy,_b:project/y.npy"),
        ("inputs = [{ a = 'x.npy' }, 's']", "--inputs a=project/x.npy --inputs project/s"),
    ],
)
def test_a_file_means_what_the_flags_do(understood, text, flags):
    typed = [word.replace("_", " ") for word in flags.split()]
    assert understood(f"model = 'one.onnx'\n{text}") == understood(None, "project/one.onnx", *typed)


@pytest.mark.parametrize(
    "text",
    [
        "models = ['one.onnx', 'two.onnx']",
        "model = '*.onnx'",
        "[[models]]\nmodel = 'one.onnx'\n[[models]]\nmodel = 'two.onnx'",
    ],
)
def test_ways_to_list_models(understood, text):
    assert understood(text) == understood(None, "project/one.onnx", "project/two.onnx")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(understood, encoding):
    text = "model = 'one.onnx'\n  output = ' größe.plan '  \n"
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert understood(saved) == understood(None, "project/one.onnx", "-o", "project/größe.plan")


def test_typed_flags_go_first_and_then_a_models_own(understood):
    text = """fp16 = true\nmin-shapes = "n:2"\nmax-shapes = "n:8"\nrtol = 0.5
        [[models]]\nmodel = "one.onnx"
        [[models]]\nmodel = "two.onnx"\nbf16 = true\nshapes = "n:4"\nrtol = 0.25"""

    def typed(name, flags):
        return understood(None, f"project/{name}.onnx", *flags.split())

    one = typed("one", "--fp16 --min-shapes n:2 --max-shapes n:8 --rtol 0.5")
    assert understood(text) == one + typed("two", "--bf16 --shapes n:4 --rtol 0.25")
    assert understood(text, "project/one.onnx", "--max-shapes=n:9", "--precision=bf16") == typed(
        "one", "--bf16 --min-shapes n:2 --max-shapes n:9 --rtol 0.5"
    )
    assert understood(text, "project/two.onnx", "--rtol=1") == typed(
        "two", "--bf16 --shapes n:4 --rtol 1"
    )


def test_samples_and_constants_lie_beside_the_file(project):
    np.savez(project / "day1.npz", a=np.ones((5, 3), np.float32))
    np.save(project / "b.npy", np.ones((5, 3), np.float32))
    report = run("inputs = 'day*.npz'\nset = { b = 'b.npy' }", "project/one.onnx")
    assert [(x["name"], x["shapes"]["opt"]) for x in report["inputs"]] == [("a", [5, 3])]


def test_other_commands_take_the_flags_that_they_have():
    text = "cache = 'c'\n[[models]]\nmodel = 'one.onnx'\nkeep-fp32 = 'Mystery'"
    assert "Mystery" in run(text, "project/one.onnx", name="inspect", status=2)["error"]
    assert run(text, "project/two.onnx", name="inspect")["nodes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_shape = 'n:4'", "c.toml': There is no flag 'max_shape'. Did you mean 'max-shapes'?"),
        ("[[models]]\nmodel = 'one.onnx'\nfp61 = true", "For 'one.onnx': There is no flag 'fp61'"),
        ("[[models]]\nfp16 = true", "needs its file"),
        ("fp16 = 'false'", "'fp16' is true or false"),
        ("noTF32 = true", "Did you mean 'no-tf32'?"),
        ("saveEngine = 'a'", "Did you mean 'output'?"),
        ("[models.a]\nmodel = 'one.onnx'", "under [[models]]"),
        ("shapes = 'n:1'\nprofiles = [{ shapes = 'n:2' }]", "already has"),
        ("fp16 = True", "(at line 1, column 8), in 'fp16 = True'"),
        ("\nfp16 =\xa0true", r"in 'fp16 =\xa0true'"),
        ("model = 'one.onnx'\nrtol = 'small'", "c.toml': 'rtol' takes a number"),
        ("cache = ['a', 'b']", "takes one value"),
        ("cache = 2024-01-01", "a path in quotes"),
        ('model = "models\\new.onnx"', "single quotes"),
        ("shapes = [1, 3]", "needs the inputs' names"),
        ("max-error = 1\nmax_error = 2", "already has"),
        ("[[profiles]]\nfp16 = true", "holds only shapes"),
        ("best = true", "no flag 'best'"),
        ("config = 'c.toml'", "no flag 'config'"),
        ("version = 2", "reads 1"),
        ("model = 'x*.onnx'", "No file matches"),
        ("", "Name a model"),
        ("models = ['one.onnx', 'one.onnx']", "would be written to"),
        ("model = '*.onnx'\nreport = 'r.html'", "would be written to"),
        ("model = 'one.onnx'\noutput = 'c.toml'", "which this run reads"),
        ("model = 'one.onnx'\nfp16 = true\nprecision = 'bf16'", "Choose one"),
        ("model = 'one.onnx'\nprecision = 'int8'", "use --int8"),
        (b"\n# gr\xf6\xdfe", "Line 2 of 'project/c.toml' is not UTF-8"),
        pytest.param(b"#" * 2**21, "larger than 1 MiB", id="large"),
    ],
)
def test_mistakes_are_named(project, text, message):
    assert message in run(text, status=2)["error"]
    assert not list(project.glob("*.engine"))
