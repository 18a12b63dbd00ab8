"""`--triton` writes a repository, and keeps what the user edited in it."""

import importlib.util
import json
from pathlib import Path

import pytest
from google.protobuf import text_format

from tests.support.files import command, parse, save

RELU = "(float[2,3] x) => (float[2,3] y) { y = Relu(x) }"
TWO = "(float[n,m] x) => (float[n,m] y, float[n,m] z) { y = Relu(x) z = Neg(x) }"
OTHER = "(float[n,m] x) => (bool[n,m] y, float[n,m] w) { w = Abs(x) y = Less(x, w) }"


@pytest.fixture(scope="module")
def schema():
    """Loaded by its path: the package around it needs gRPC, which pins an older protobuf."""
    package = Path(pytest.importorskip("tritonclient").__path__[0])
    spec = importlib.util.spec_from_file_location("schema", package / "grpc/model_config_pb2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_a_triton_repository(tmp_path, schema):
    model = parse(
        "(double[n,1] x, int64[2] size, uint8[2] same)"
        " => (double[?,?] y, bool[n,1] b, uint8[2] same)"
        "{ y = Expand(x, size)  n = Neg(x)  b = Less(x, n) }"
    )
    model.graph.output[1].name = model.graph.node[2].output[0] = 'größer "0"\\'
    path, repository = save(model, tmp_path, "wide.onnx"), tmp_path / "repository"
    flags = ["--shapes=x:2x1,size:2x3", "--shapes=x:4x1,size:4x5", "--triton", repository]
    report = json.loads(command("convert", path, *flags, "--json").stdout)
    assert (repository / "wide/1/model.plan").stat().st_size == report["engine_bytes"]
    assert not path.with_suffix(".engine").exists()
    config = text_format.Parse((repository / "wide/config.pbtxt").read_text(), schema.ModelConfig())
    assert (config.name, config.platform, config.max_batch_size) == ("wide", "tensorrt_plan", 0)
    assert [(t.name, t.data_type, list(t.dims), t.is_shape_tensor) for t in config.input] == [
        ("x", schema.TYPE_FP32, [-1, 1], False),
        ("size", schema.TYPE_INT64, [2], True),
        ("same", schema.TYPE_UINT8, [2], False),
    ]
    assert [(t.name, t.data_type, list(t.dims)) for t in config.output] == [
        ("y", schema.TYPE_FP32, [-1, -1]),
        ('größer "0"\\', schema.TYPE_BOOL, [-1, 1]),
        ("same_out", schema.TYPE_UINT8, [2]),
    ]
    assert list(config.instance_group[0].profile) == ["0", "1"]


def test_what_triton_cannot_serve_is_said(tmp_path):
    result = command("convert", save(parse(RELU), tmp_path), "--triton", tmp_path / "a")
    assert ("does not load plans of TensorRT-RTX" in result.stderr) == ("RTX" in result.stdout)
    scalar = save(parse("(float x) => (float y) { y = Neg(x) }"), tmp_path)
    result = command("convert", scalar, "--triton", tmp_path / "b")
    assert (result.exit_code, "scalar" in result.stderr) == (1, True)
    assert not (tmp_path / "b").exists()


@pytest.fixture
def serve(tmp_path, schema):
    """Converts a model into the repository, and gives its configuration as Triton reads it."""

    def run(text, *flags):
        model = save(parse(text), tmp_path)
        result = command("convert", model, "--no-verify", "--triton", tmp_path, *flags)
        assert result.exit_code == 0, result.stderr
        run.warnings = result.stderr
        return text_format.Parse(run.file.read_text(), schema.ModelConfig())

    run.file = tmp_path / "model" / "config.pbtxt"
    return run


def dims(tensors):
    return {tensor.name: list(tensor.dims) for tensor in tensors}


def test_dynamic_batching_as_the_docs_tell_it(serve):
    serve(TWO)
    text = serve.file.read_text().replace("size: 0", "size: 8").replace("[-1, -1]", "[-1]")
    text += "# Mine: größer {\ndynamic_batching { preferred_batch_size: [4, 8] }\n"
    serve.file.write_bytes(edited := text.replace("\n", "\r\n").encode())
    serve(TWO)
    assert (serve.file.read_bytes(), "max_batch_size" in serve.warnings) == (edited, False)
    config = serve(TWO, "--min-shapes=x:1x5", "--max-shapes=x:4x5")
    assert serve.file.read_bytes() == edited.replace(b"[-1]", b"[5]")
    assert config.max_batch_size == 8
    assert "max_batch_size is above the engine's 4" in serve.warnings


@pytest.mark.parametrize("outputs", ["{y}, {z}", "{z}, {y}"])
def test_only_what_follows_from_the_engine_changes(serve, schema, outputs):
    serve(TWO)
    y = "{ name: 'y', data_type: TYPE_FP32, dims: [ -1, -1 ], label_filename: 'a].txt' }"
    z = '{ name: "z" data_type: TYPE_FP32 dims: -1 dims: -1 }'
    serve.file.write_text(
        'backend: "tensorrt"\ninput [ { name: "x"; data_type: TYPE_FP32; dims: [-1, 7] } ]\n'
        f"output [ {outputs.format(y=y, z=z)} ]\ninstance_group [ {{ count: 2 }} ] # Two"
    )
    profiles = ["--max-shapes=x:2x9", "--max-shapes=x:9x2"]
    config = serve(OTHER, *profiles)
    assert dims([*config.input, *config.output]) == {"x": [-1, 7], "y": [-1, -1], "w": [-1, -1]}
    kept = config.output[0]
    assert (kept.data_type, kept.label_filename) == (schema.TYPE_BOOL, "a].txt")
    assert [(g.count, list(g.profile)) for g in config.instance_group] == [(2, ["0", "1"])]
    config = serve(OTHER, "--shapes=x:2x3")
    assert dims(config.input) == {"x": [2, 3]}
    assert [(g.count, list(g.profile)) for g in config.instance_group] == [(2, [])]
    assert dims(serve(OTHER).input) == {"x": [-1, -1]}
    assert "# Two" in serve.file.read_text()


def test_a_reshape_a_chosen_profile_and_a_dropped_output_stay(serve):
    profiles = ["--max-shapes=x:2x9", "--max-shapes=x:9x2"]
    serve(TWO, *profiles)
    serve.file.write_text(
        'input { name: "x" data_type: TYPE_FP32 dims: [6] reshape: { shape: [2, 2] } }\n'
        'output { name: "y" data_type: TYPE_FP32 dims: [-1, -1] }\n'
        'instance_group { profile: ["1"] }\n'
    )
    edited = serve.file.read_text()
    serve(TWO, *profiles)
    assert serve.file.read_text() == edited


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('name: "model"\ninput { dims: [1 }\n', "line 2 is not"),
        ('platform: "onnxruntime_onnx"\n', "not a TensorRT plan"),
    ],
)
def test_a_configuration_that_cannot_be_updated_is_refused_early(tmp_path, text, cause):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.pbtxt").write_text(text)
    result = command("convert", save(parse(RELU), tmp_path), "--triton", tmp_path)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
    assert "Building" not in result.stderr
    assert [path.read_text() for path in folder.iterdir()] == [text]
