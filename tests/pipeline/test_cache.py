import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers import toolkit
from tests.support.files import parse, run_python, save

TEXT = "(float[n,3] x) => (float[n,3] y) { r = Relu(x)  y = Mul(r, w) }"
IMPORTS = "from onnx2trt_layers.toolkit import *\n"


def model(scale=2):
    return parse(TEXT, w=np.float32([scale, -1, 3]))


@pytest.fixture
def hits(tmp_path):
    def convert(source=None, **options):
        return o2t.convert(source or model(), cache=tmp_path / "cache", **options).report.cached

    return convert


def test_a_hit_has_the_plan_and_the_report(tmp_path):
    first, second = (o2t.convert(model(), cache=tmp_path, precision="fp16") for _ in range(2))
    assert second.plan == first.plan
    assert not first.report.cached
    assert second.report == replace(first.report, cached=True)


def test_an_unchecked_entry_does_not_pass_for_a_checked_one(hits):
    assert [hits(verify=False), hits(verify=False), hits(), hits()] == [False, True, False, True]
    for _ in range(2):
        with pytest.raises(o2t.AccuracyError):
            hits(precision="bf16", rtol=0, atol=0)


def test_whatever_matters_is_in_the_key(hits):
    x = np.float32([[1, -2, 3]])
    variants = [
        {},
        {"source": model(5)},
        {"shapes": {"x": (2, 3)}},
        {"precision": "bf16"},
        {"atol": 0.5},
        {"optimization_level": 1},
        {"inputs": {"x": x}},
        {"inputs": {"x": -x}},
    ]
    assert not any(hits(**options) for options in variants)
    assert all(hits(**options) for options in variants)


def test_external_weights_are_in_the_key(tmp_path, hits):
    path = tmp_path / "model.onnx"
    onnx.save(model(), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert [hits(path), hits(path)] == [False, True]
    (tmp_path / "weights").write_bytes(np.float32([7, 8, 9]).tobytes())
    assert not hits(path)


def test_a_converter_that_reads_the_environment_is_never_stale(tmp_path, monkeypatch, caplog):
    (file := tmp_path / "ops.py").write_text(
        f'{IMPORTS}import os\n@converter("Relu")\n'
        'def relu(net, x):\n    return x * float(os.environ["GAIN"])\n'
    )

    def plan(gain):
        monkeypatch.setenv("GAIN", gain)
        return o2t.convert(model(), converters=[file], cache=tmp_path, verify=False).plan

    assert plan("2") != plan("3")
    assert "The cache is not used: what the converter ops.relu reads" in caplog.text


def test_only_a_converter_that_may_be_called_turns_the_cache_off(hits):
    def twice(source, op, domain):
        mine = o2t.converter(op, domain=domain)(lambda net, x: toolkit.maximum(x, 0))
        return [hits(source, converters=[mine], verify=False) for _ in range(2)]

    assert twice(model(), "Op", "my") == [False, True]
    assert twice(parse("(float[2] x) => (y) { y = my.Op(x) }"), "Op", "my") == [False, False]
    assert twice(model(), "Erf", "") == [False, False]


def test_a_pass_counts_by_what_it_makes(hits, monkeypatch):
    def replace_relu(graph):
        graph.nodes[0].op = os.environ["OPERATOR"]

    for operator, expected in [("Abs", False), ("Abs", True), ("Neg", False)]:
        monkeypatch.setenv("OPERATOR", operator)
        assert hits(passes=[replace_relu], verify=False) == expected


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: content.replace(b"float32", b"float16", 1),
        lambda content: content.replace(b"cache 1", b"cache 2", 1),
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, hits, damage, capfd):
    hits(verify=False)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [hits(verify=False), hits(verify=False)] == [False, True]
    assert capfd.readouterr() == ("", "")


def test_processes_share_a_cache(tmp_path):
    path = save(model(), tmp_path)

    def convert(number):
        flags = ["--cache", tmp_path / "cache", "-o", tmp_path / f"{number}"]
        result = run_python("-m", "onnx2trt_layers", "convert", path, *flags, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(convert, range(2)))
    assert len(list((tmp_path / "cache").iterdir())) == 1
    report = convert(2)
    assert report["cached"]
    assert report["accuracy"]["passed"]
