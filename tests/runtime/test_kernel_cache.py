import os

import numpy as np
import pytest

import onnx2trt_layers as o2t
from benchmarks.faults import outcomes
from onnx2trt_layers.compiler.timing_cache import keeping_timings
from onnx2trt_layers.runtime import kernel_cache
from onnx2trt_layers.target.faults import NARROW_GROUPS
from tests.support.files import command, save
from tests.support.graphs import Graph, single
from tests.support.harness import lower_for, target

CASE = single("Conv", (1, 16, 8, 9), Graph().data((16, 16, 3, 3)))


def test_a_file_comes_back_whole_or_not_at_all(tmp_path):
    kernel_cache.write(path := tmp_path / "new" / "a.kernels", b"some\nkernels")
    content = path.read_bytes()
    assert kernel_cache.read(path) == b"some\nkernels"
    for damaged in (b"", content[:-1], content[:30], content.replace(b"kernels 1", b"kernels 2")):
        path.write_bytes(damaged)
        assert kernel_cache.read(path) is None


def test_a_folder_that_cannot_be_written_is_a_miss(tmp_path):
    (tmp_path / "file").touch()
    kernel_cache.write(path := tmp_path / "file" / "a.kernels", b"kernels")
    assert kernel_cache.read(path) is None


def test_the_longest_unused_files_make_room(tmp_path):
    for age, name in enumerate(["newer.kernels", "older.kernels", "other.txt"]):
        with (tmp_path / name).open("wb") as file:
            file.truncate(2**29)
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    kernel_cache.write(tmp_path / "new.kernels", b"kernels")
    assert {path.stem for path in tmp_path.iterdir()} == {"new", "newer", "other"}


@pytest.mark.gpu
def test_an_engine_runs_whatever_its_cache_holds(tmp_path, monkeypatch):
    monkeypatch.setenv(kernel_cache.VARIABLE, str(tmp_path))
    model, (feeds,) = CASE
    engine = o2t.convert(model)
    (path,) = tmp_path.iterdir()
    compiled, right = kernel_cache.read(path), engine.run(feeds)
    assert compiled
    for spoil in (lambda: kernel_cache.write(path, b"foreign" * 99), lambda: path.write_text("?")):
        spoil()
        np.testing.assert_equal(o2t.load_engine(engine.plan).run(feeds), right)
        assert len(kernel_cache.read(path)) > len(compiled) // 2


@pytest.mark.gpu
def test_the_cache_hides_no_fault_from_the_check(tmp_path, monkeypatch):
    monkeypatch.setenv(kernel_cache.VARIABLE, str(tmp_path))
    if not target.name.startswith(NARROW_GROUPS.found_in):
        pytest.skip(f"the fault was found in {NARROW_GROUPS.found_in}")
    assert outcomes([(NARROW_GROUPS.name, False)]) == ["wrong engine"]


@pytest.mark.gpu
def test_timings_are_kept_and_another_file_is_left_alone(tmp_path):
    def build(path):
        definition = (lowered := lower_for(*CASE)).net.definition
        config = definition.builder.create_builder_config()
        with keeping_timings(config, path):
            assert definition.builder.build_serialized_network(definition, config), lowered

    (notes := tmp_path / "notes.txt").write_text("my notes " * 20)
    for path in (tmp_path / "timings", tmp_path / "timings", notes):
        build(path)
    assert (tmp_path / "timings").stat().st_size
    assert notes.read_text() == "my notes " * 20


def test_tensorrt_rtx_says_that_it_takes_no_timing_cache(tmp_path):
    result = command("convert", save(CASE[0], tmp_path), f"--timingCacheFile={tmp_path / 't'}")
    assert result.exit_code == 0
    assert "The timing cache is not used" in result.stderr
