import base64
import io
import json

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from onnx2trt_layers import UsageError
from onnx2trt_layers.accuracy.inputs.array_files import npz_bytes
from onnx2trt_layers.accuracy.inputs.files import read_samples
from onnx2trt_layers.passes.order import load_model
from tests.support.files import command, parse, save

FIRST = {"in": np.float32([[1.5, -2, 3]]), "in:0": np.int64([7, -8])}
SECOND = {name: -2 * array for name, array in FIRST.items()}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(given, like=FIRST):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in like.items()
    ]
    return read_samples(
        given, load_model(helper.make_model(helper.make_graph([], "g", inputs, inputs)))
    )


def assert_reads(given, *samples):
    def exactly(feeds):
        return {name: (x.dtype, x.shape, x.tobytes()) for name, x in feeds.items()}

    assert list(map(exactly, read(given, samples[0]))) == list(map(exactly, samples))


def saved(write, array):
    buffer = io.BytesIO()
    write(buffer, array)
    return buffer.getvalue()


def polygraphy(feeds):
    return {
        name: {"array": base64.b64encode(saved(np.save, x)).decode(), "polygraphy_class": "ndarray"}
        for name, x in feeds.items()
    }


def write_data_set(folder, feeds, named=True):
    folder.mkdir(parents=True)
    for index, (name, array) in enumerate(feeds.items()):
        tensor = numpy_helper.from_array(array, name if named else None)
        (folder / f"input_{index}.pb").write_bytes(tensor.SerializeToString())
    (folder / "output_0.pb").write_bytes(b"not read")


def test_npz_by_name_or_in_order():
    np.savez_compressed("named.npz", **FIRST)
    np.savez("ordered.npz", *SECOND.values())
    assert_reads(["named.npz", "ordered.npz", FIRST], FIRST, SECOND, FIRST)


def test_npy_for_a_single_input():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save("x=1.npy", np.asfortranarray(array.astype(">f4")))
    assert_reads("x=1.npy", {"x": array})
    with pytest.raises(UsageError, match=r"has 2 inputs. Say which it is, as in in=x=1\.npy"):
        read("x=1.npy")


def test_pairs_of_name_and_file():
    for index, array in enumerate([*FIRST.values(), *SECOND.values()]):
        np.save(f"{index},v.npy", array)
    assert_reads(["in=0,v.npy", "in:0=1,v.npy", "in:0:3,v.npy", "in:2,v.npy"], FIRST, SECOND)
    assert_reads("in:0,v.npy,'in:0':1,v.npy", FIRST)
    assert_reads(" in = 0,v.npy , in:0=1,v.npy ", FIRST)
    assert_reads(['"in": 0,v.npy,', "in:0=1,v.npy"], FIRST)
    with pytest.raises(UsageError, match="The input 'in:0' is missing"):
        read("in=0,v.npy")
    with pytest.raises(UsageError, match="no input 'image'"):
        read("image=0,v.npy")


def test_a_folder_of_samples(tmp_path):
    with pytest.raises(UsageError, match=r"holds no \.npz"):
        read(tmp_path)
    np.savez("day10.npz", **SECOND)
    (tmp_path / "day2.JSON").write_text(json.dumps(polygraphy(FIRST)))
    for other in ("._day10.npz", "notes.txt"):
        (tmp_path / other).write_text("no arrays")
    assert_reads(tmp_path, FIRST, SECOND)


def test_a_folder_for_each_sample_with_a_file_for_each_input(tmp_path):
    for folder, feeds in {"a": FIRST, "b": SECOND}.items():
        (tmp_path / folder).mkdir()
        for name, array in feeds.items():
            np.save(tmp_path / folder / f"{name}.npy", array)
    assert_reads(tmp_path / "b", SECOND)
    assert_reads(tmp_path, FIRST, SECOND)


def test_onnx_test_data_sets(tmp_path):
    write_data_set(tmp_path / "test_data_set_2", dict(reversed(FIRST.items())))
    write_data_set(tmp_path / "test_data_set_10", SECOND, named=False)
    assert_reads(tmp_path / "test_data_set_10", SECOND)
    assert_reads(tmp_path, FIRST, SECOND)
    write_data_set(tmp_path / "short", {"in": FIRST["in"]})
    with pytest.raises(UsageError, match="holds 1 inputs, and the model has 2"):
        read("short")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_polygraphy_file(tmp_path, encoding):
    (tmp_path / "a.json").write_text(json.dumps([polygraphy(FIRST), polygraphy(SECOND)]), encoding)
    assert_reads("a.json", FIRST, SECOND)


def test_polygraphy_folder(tmp_path):
    (tmp_path / "0000000000.json").write_text(json.dumps(polygraphy(FIRST)))
    (tmp_path / "0000000001.json").write_text(json.dumps(polygraphy(SECOND)))
    assert_reads(tmp_path, FIRST, SECOND)


def test_saved_inputs_read_back_whole(tmp_path):
    types = [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, np.bool_, np.float16]
    names = ["file", "allow_pickle", "/a/../b:0", "输入.npy", "输入"]
    feeds = {
        n: np.arange(-3, 3).reshape(2, 3).astype(t).T for n, t in zip(names, types, strict=True)
    }
    feeds |= {"scalar": np.array(np.nan, ml_dtypes.bfloat16), "empty": np.zeros((0, 2), np.uint8)}
    (tmp_path / "failing").write_bytes(npz_bytes(feeds))
    assert_reads(tmp_path / "failing", feeds)
    assert np.load(tmp_path / "failing")["allow_pickle"].shape == (3, 2)


PICKLED = np.array([{}], object)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npy", saved(np.save, PICKLED), "pickled objects"),
        ("a.npy", saved(np.save, FIRST["in"])[:-1], "corrupt"),
        ("a.npz", saved(np.savez, FIRST["in"])[:-30], "corrupt"),
        ("a.npz", b"", "is not an .npz file"),
        ("a.pb", b"\x0a\x7f", "not an ONNX tensor"),
        ("a.pb", b"\x08\x03\x10\x01", "does not fit its data"),
        ("a.json", b"[{", "not valid JSON"),
        ("a.json", b"[" * 100_000, "not valid JSON"),
        ("a.json", b'{"in": 1, "in": 2}', "'in' twice"),
        ("a.json", [], "holds no inputs"),
        ("a.json", {"lst": [], "polygraphy_class": "RunResults"}, "holds no inputs"),
        ("a.json", [{"in": [1, 2]}], "is not an array"),
        ("a.json", [{"in": {"tensor": "", "polygraphy_class": "Tensor"}}], "pickled PyTorch"),
        ("a.json", [polygraphy({"in": PICKLED})], "pickled objects"),
        ("a.json", [polygraphy({**FIRST, "in": np.ones(3)})], "must be float32, not float64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_name_the_file(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(
        content if isinstance(content, bytes) else json.dumps(content).encode()
    )
    with pytest.raises(UsageError, match=cause) as raised:
        read(name)
    assert name in str(raised.value)


def test_pairs_on_the_command_line(tmp_path):
    model = save(parse("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"), tmp_path)
    np.save("five.npy", np.arange(5, dtype=np.float32))
    result = command("convert", model, "--inputs=a=five.npy", "--inputs=b:./five.npy", "--json")
    assert json.loads(result.stdout)["accuracy"]["comparisons"][0]["shapes"] == {"a": [5], "b": [5]}
