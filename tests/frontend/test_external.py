"""External data is found where users have it, and nowhere else."""

import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from onnx2trt_layers import ConversionError, UsageError
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.passes.order import load_model
from tests.support.files import parse, save
from tests.support.harness import target

X = np.sin(np.arange(40, dtype=np.float32)).reshape(1, 40)
W = np.cos(np.arange(1200, dtype=np.float32)).reshape(30, 40)


def stored_at(location, weights=W, **entries):
    text = "(float[1,40] x) => (float[30,40] y) { f = Cast<to=1>(w) y = Sub(x, f) }"
    model = parse(text, 21, w=weights)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def write(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(W.tobytes() if content is None else content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def assert_reads(source, weights=W, **options):
    """Both the network and onnxruntime must see the weights."""
    model = load_model(source, **options)
    reference, right = Reference(model), X - weights.astype(np.float32)
    assert reference.name.startswith("onnxruntime")
    np.testing.assert_array_equal(reference.run({"x": X})["y"], right)
    np.testing.assert_array_equal(lower(target, model).replay({"x": X})["y"], right)


def refusal(source, **options):
    with pytest.raises(ConversionError) as raised:
        lower(target, load_model(source, **options))
    return str(raised.value)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.mark.parametrize(
    "location", ["sub/w.bin", "./sub/../sub/w.bin", "sub\\w.bin", "{}/sub/w.bin"]
)
def test_inside_the_folder(home, location):
    write(home / "sub" / "w.bin", b"odd" + W.tobytes() + b"more")
    assert_reads(save(stored_at(location.format(home), offset=3), home))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4, np.float16, np.bool_])
def test_element_types(home, dtype):
    weights = (W * 7).astype(dtype)
    write(home / "w.bin", numpy_helper.from_array(weights).raw_data)
    assert_reads(save(stored_at("w.bin", weights), home), weights)


@pytest.mark.parametrize("location", ["../away/w.bin", "{}/w.bin", "link.bin", "linked/w.bin"])
def test_outside_the_folder_only_if_allowed(home, location):
    away = home.with_name("away")
    link(home / "link.bin", write(away / "w.bin"))
    link(home / "linked", away)
    path = save(stored_at(location.format(away)), home)
    assert "outside the model's folder" in refusal(path)
    assert "outside the model's folder" in refusal(
        path, external_data=write(away / "a" / "b").parent
    )
    assert_reads(path, external_data=away)


def test_a_folder_whose_name_only_starts_alike(home):
    write(home.with_name("home2") / "w.bin")
    assert "outside" in refusal(save(stored_at("../home2/w.bin"), home))


def test_the_reference_keeps_to_the_folder(home):
    write(home.parent / "w.bin")
    with pytest.raises(ConversionError, match="outside"):
        Reference(load_model(save(stored_at("../w.bin"), home))).run({})


@pytest.mark.parametrize("shared", [False, True])
def test_a_hugging_face_cache(tmp_path, shared):
    repository = tmp_path / "hub" / "models--org--net"
    snapshot, blob = repository / "snapshots" / "0a1b" / "onnx", repository / "blobs" / "22"
    if shared:
        link(blob, write(tmp_path / "hub" / "blobs" / "ef" / "ef01"))
    else:
        write(blob)
    link(snapshot / "model.onnx_data", blob)
    content = stored_at("model.onnx_data").SerializeToString()
    path = link(snapshot / "model.onnx", write(repository / "blobs" / "11", content))
    assert_reads(path)
    assert_reads(link(tmp_path / "project" / "mine.onnx", path))
    assert_reads(content, external_data=snapshot)
    (snapshot / "model.onnx_data").unlink()
    link(snapshot / "model.onnx_data", write(tmp_path / "hub" / "other"))
    assert "outside" in refusal(path)


@pytest.mark.parametrize("location", ["w.bin", "/exported/here/w.bin", "C:\\exported\\w.bin"])
def test_a_model_in_memory(home, location, monkeypatch):
    monkeypatch.chdir(write(home / "w.bin").parent)
    assert "without the model's path" in refusal(stored_at(location))
    assert_reads(stored_at(location), external_data=home)


def test_the_further_folder_must_exist(home):
    with pytest.raises(UsageError, match="no folder"):
        load_model(stored_at("w.bin"), external_data=home / "absent")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (stored_at("gone.bin"), "'gone.bin' of 'w' is missing"),
        (stored_at("."), "is missing"),
        (stored_at("n" * 5000), "is missing"),
        (stored_at(""), "no valid file name"),
        (stored_at("w.bin\0"), "no valid file name"),
        (stored_at("w.bin", offset=4), "too short: 4804 bytes are needed, and it has 4800"),
        (stored_at("w.bin", offset=-4), "invalid offset '-4'"),
        (stored_at("w.bin", length="all"), "invalid length 'all'"),
        (stored_at("w.bin", length=400), "has 400 bytes, but the shape [30, 40] needs 4800"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(home, model, cause):
    write(home / "w.bin")
    assert cause in refusal(save(model, home))


def test_a_file_for_each_tensor_uses_few_descriptors(home):
    weights = {f"w{i}": np.float32([i]) for i in range(300)}
    body = f"s = Sum({', '.join(weights)}) t = Sub(x, s) y = Reshape(t, shape)"
    text = f"(float[1,40] x) => (float[1,40] y) {{ {body} }}"
    model = parse(text, shape=np.int64([1, 40]), **weights)
    options = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, home / "model.onnx", save_as_external_data=True, **options)
    assert_reads(home / "model.onnx", np.float32(sum(range(300))))
    before = len(os.listdir("/dev/fd"))
    lowered = lower(target, load_model(home / "model.onnx"))
    assert len(os.listdir("/dev/fd")) - before < 100 < len(lowered.model.graph.initializers)
