import numpy as np
import pytest

import onnx2trt_layers
from onnx2trt_layers import ConversionError, UsageError
from onnx2trt_layers.network.settings import Settings
from tests.support.files import command
from tests.support.graphs import Graph
from tests.support.harness import check, refusal

FALLBACK = {"staged": True, "settings": Settings(fallback="onnxruntime")}


def hashed():
    """onnxruntime's Murmur hash has no converter."""
    g = Graph()
    x = g.input((2, 3), (5, 3), dtype=np.int32)
    hashes = g.op("MurmurHash3", g.op("Neg", x), positive=0, domain="com.microsoft")
    return g.finish(g.op("Max", hashes, x))


def test_it_is_off_unless_asked_for():
    assert "no converter for com.microsoft.MurmurHash3" in refusal(*hashed(), staged=True)


def test_a_node_runs_in_onnxruntime_between_engines():
    lowered = check(*hashed(), **FALLBACK)
    assert [step.kind for step in lowered.steps] == ["engine", "onnxruntime", "engine"]
    assert lowered.profile.values == {}  # Its batch was found to be its input's.


def test_the_report_lists_each_node():
    report = onnx2trt_layers.convert(hashed()[0], fallback="onnxruntime").report
    assert report.accuracy.passed
    (note,) = (note for note in report.notes if note.nodes)
    assert note.nodes == ("MurmurHash3_1",)
    assert "com.microsoft.MurmurHash3 runs in onnxruntime" in note.text


def test_the_flag(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(hashed()[0].SerializeToString())
    result = command("convert", path, "--fallback", "onnxruntime")
    assert result.exit_code == 0
    assert "runs in onnxruntime" in result.output


def test_an_output_length_that_only_the_node_knows():
    g = Graph()
    x = g.input(np.float32([3, -1, 3, 2]), np.float32([1, 1, 1, 1, 1, 1]))
    distinct, _, counts = g.op("Unique", x, domain="com.microsoft", outputs=3)
    lowered = check(*g.finish(g.op("Neg", distinct), counts), **FALLBACK)
    assert [step.kind for step in lowered.steps] == ["onnxruntime", "engine"]


def test_a_node_that_nothing_can_run():
    g = Graph()
    y = g.op("Relu", g.op("Mystery", g.input((2, 3)), domain="example"))
    with pytest.raises(ConversionError, match=r"Mystery_0.*The fallback cannot take it either"):
        check(*g.finish(y), **FALLBACK)


def test_an_unknown_fallback():
    with pytest.raises(UsageError, match="The fallback is one of 'onnxruntime'"):
        onnx2trt_layers.convert(hashed()[0], fallback="torch")
