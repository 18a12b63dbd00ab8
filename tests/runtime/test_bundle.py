import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import onnx2trt_layers
from models.detector import detector
from onnx2trt_layers import EngineError, UsageError
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.bench.runs import bench_engine
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.bundle import Bundle
from onnx2trt_layers.runtime.bundle_steps import Measure, empty_axes, ruler_offsets
from tests.compiler.stages.test_cuts import lowered_with, stretcher

IMAGE = np.random.default_rng(3).standard_normal((1, 3, 64, 64), np.float32)


@cache
def packed():
    lowered = lowered_with(detector())
    return lowered, bytes(lowered.build())


def edited(change):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(packed()[1])) as old, zipfile.ZipFile(buffer, "w") as new:
        manifest = json.loads(old.read("manifest.json"))
        change(manifest)
        new.writestr("manifest.json", json.dumps(manifest))
        for name in old.namelist()[1:]:
            new.writestr(name, old.read(name))
    return buffer.getvalue()


def test_it_holds_a_manifest_and_plain_plans():
    lowered, content = packed()
    names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    assert names == ["manifest.json", "step-0.plan", "step-2.plan"]
    bundle = Bundle.unpack(content)
    assert (bundle.steps, bundle.profile) == (lowered.steps, lowered.profile)
    assert list(bundle.outputs) == ["boxes", "scores", "labels", "images"]
    assert bytes(bundle.pack()) == content


def test_a_newer_version_is_refused():
    with pytest.raises(EngineError, match="newer onnx2trt-layers"):
        Bundle.unpack(edited(lambda manifest: manifest.update(version=3)))


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.pop("inputs"),
        lambda manifest: manifest["steps"].pop(1),
        lambda manifest: manifest["steps"][0].update(kind="python"),
        lambda manifest: manifest["steps"][0].update(file="elsewhere.plan"),
    ],
)
def test_a_damaged_manifest_is_refused(change):
    with pytest.raises(EngineError, match="damaged bundle"):
        Bundle.unpack(edited(change))


def test_a_truncated_file_is_refused():
    with pytest.raises(EngineError, match="damaged bundle"):
        onnx2trt_layers.load_engine(packed()[1][:-100]).run([IMAGE])


@pytest.mark.gpu
def test_it_is_saved_loaded_run_and_verified(tmp_path):
    path = tmp_path / "detector.engine"
    onnx2trt_layers.convert(detector()).save(path)
    engine, reference = onnx2trt_layers.load_engine(path), Reference(load_model(detector()))
    for image in (IMAGE, IMAGE * 0, IMAGE):
        found, expected = engine.run([image]), reference.run({"image": image})
        assert list(found) == list(expected)
        for name, array in expected.items():
            np.testing.assert_allclose(found[name], array, rtol=5e-3, strict=True)
    report = onnx2trt_layers.verify(detector(), path)
    assert report.passed, report.explain()
    assert report.device is not None


@pytest.mark.gpu
def test_arrays_stay_on_the_gpu_and_threads_share_it():
    cupy = pytest.importorskip("cupy")
    engine = onnx2trt_layers.load_engine(packed()[1])
    expected = engine.run([IMAGE])["boxes"]
    for cuda_graph in (False, True, True, True):
        boxes = engine.run([cupy.asarray(IMAGE)], cuda_graph=cuda_graph)["boxes"]
        np.testing.assert_allclose(cupy.asarray(boxes).get(), expected, rtol=5e-3)
    with ThreadPoolExecutor(2) as pool:
        counts = pool.map(lambda i: len(engine.run([IMAGE * (i % 2)])["boxes"]), range(8))
        assert list(counts) == [0, len(expected)] * 4


@pytest.mark.gpu
def test_a_size_past_its_bound_stops_the_engine():
    model, feeds = stretcher(1, 50)
    engine = onnx2trt_layers.convert(model, max_shapes={"frames": (10,)}, verify=False)
    with pytest.raises(UsageError, match="takes 1 to 10"):
        engine.run(feeds[1])
    assert next(iter(engine.run(feeds[0]).values())).shape == (1, 1, 22)


@pytest.mark.gpu
def test_it_is_timed():
    assert bench_engine(onnx2trt_layers.load_engine(packed()[1]), {}, 5).latency.median > 0


def test_runs_on_empty_tensors_are_told_from_the_others():
    steps = Bundle.unpack(packed()[1]).steps
    bound = next(b for step in steps if isinstance(step, Measure) for b in step.bounds if not b.min)

    def axes_at(count):
        inputs = {bound.ruler: bound.ruler_for(count), "rows": np.zeros((1, count, 4))}
        return empty_axes(inputs, ruler_offsets(steps))

    assert axes_at(0) == {(bound.ruler, 0), ("rows", 1)}
    assert axes_at(1) == axes_at(2) == set()
