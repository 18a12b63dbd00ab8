import json

import pytest

from onnx2trt_layers.runtime.node_times import share_out
from onnx2trt_layers.runtime.runner import unusable_gpu
from tests.support.files import EXAMPLE, command
from tests.support.harness import trt

SHAPE = "--shapes=image:1x32x48x3"


def test_a_fused_kernel_is_shared_among_its_nodes():
    layers = [{"Name": "k1", "Metadata": "a\x1fb\x1ea"}, {"Name": "k2", "Metadata": "b"}, "k3"]
    times = share_out({"k1": 4.0, "k2": 1.0, "k3": 0.5}, layers)
    assert list(times.items()) == [("b", 3.0), ("a", 2.0), ("k3", 0.5)]


def test_without_a_gpu():
    if unusable_gpu(trt) is None:
        pytest.skip("there is a GPU")
    result = command("bench", EXAMPLE)
    assert (result.exit_code, "needs a GPU" in result.stderr) == (1, True)


def test_an_engine_takes_no_conversion_flags():
    assert command("bench", "a.engine", "--fp16").exit_code == 2


@pytest.mark.gpu
def test_a_model_beside_the_parser():
    report = json.loads(command("bench", EXAMPLE, SHAPE, "--parser", "--json").stdout)
    assert 0 < report["latency"]["p10"] <= report["latency"]["median"] <= report["latency"]["p90"]
    assert report["latency"]["graph"]
    assert {"conv", "upsample"} <= report["nodes"].keys()
    assert (report["parser"] is None) != (report["parser_error"] is None)


@pytest.mark.gpu
def test_a_stored_engine(tmp_path):
    command("convert", EXAMPLE, "-o", tmp_path / "a.engine", "--no-verify")
    result = command("bench", tmp_path / "a.engine", SHAPE)
    assert "image:1x32x48x3" in result.stdout
    assert "CUDA graph" in result.stdout
