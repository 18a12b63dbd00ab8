import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.replay import Replay
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target import log
from tests.support.files import EXAMPLE, parse
from tests.support.graphs import Graph
from tests.support.harness import trt

SHAPES = {"image": (1, 5, 7, 3)}
IMAGE = {"image": Graph().data(SHAPES["image"], np.uint8)}


def expected():
    return Reference(load_model(EXAMPLE)).run(IMAGE)["upsampled"]


def test_every_public_name_resolves():
    assert all(getattr(o2t, name).__name__ == name for name in o2t.__all__)


@pytest.mark.parametrize(
    "form",
    [str, lambda p: p, lambda p: p.read_bytes(), onnx.load, lambda p: gs.import_onnx(onnx.load(p))],
)
def test_every_form_of_model(form):
    report = o2t.convert(form(EXAMPLE), shapes=SHAPES).report
    assert report.accuracy.passed
    assert [(tensor.name, tensor.shape) for tensor in report.outputs] == [
        ("upsampled", (1, 3, 10, 14))
    ]


def test_the_callers_model_is_left_alone():
    model = onnx.load(EXAMPLE)
    o2t.convert(model, shapes=SHAPES)
    assert model == onnx.load(EXAMPLE)


def test_something_else_is_no_model():
    with pytest.raises(o2t.UsageError, match="not int"):
        o2t.convert(3)


def test_save_and_load(tmp_path):
    engine = o2t.convert(EXAMPLE, shapes=SHAPES, verify=False)
    engine.save(tmp_path / "a.engine")
    assert o2t.load_engine(tmp_path / "a.engine").plan == engine.plan


def test_running_without_a_gpu_says_why():
    if unusable_gpu(trt) is None:
        pytest.skip("there is a GPU")
    with pytest.raises(o2t.EngineError, match=r"GPU|cannot load"):
        o2t.convert(EXAMPLE, shapes=SHAPES, verify=False).run(IMAGE)


def test_verify_reports_without_raising():
    assert o2t.verify(EXAMPLE, inputs=IMAGE).passed
    assert not o2t.verify(EXAMPLE, inputs=IMAGE, rtol=0, atol=0).passed


def test_populate_the_callers_network():
    builder = trt.Builder(log.logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    o2t.populate_network(network, EXAMPLE)
    gc.collect()
    litter = [np.full(size, np.nan, np.float32) for size in range(200, 500)]  # Reuses freed memory.
    assert (network.get_input(0).name, network.get_input(0).shape) == ("image", (-1, -1, -1, 3))
    np.testing.assert_allclose(Replay(trt, network).run(IMAGE)["upsampled"], expected(), atol=1e-5)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("image", (1, 2, 2, 3), (1, 5, 7, 3), (2, 9, 9, 3))
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config) is not None
    del litter


@pytest.mark.gpu
def test_the_plan_is_plain_and_keeps_the_models_names():
    runtime = trt.Runtime(log.logger(trt))
    engine = runtime.deserialize_cuda_engine(o2t.convert(EXAMPLE, shapes=SHAPES).plan)
    assert [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)] == [
        "image",
        "upsampled",
    ]


@pytest.mark.gpu
def test_a_saved_engine_runs_from_many_threads(tmp_path):
    o2t.convert(EXAMPLE, inputs=IMAGE, max_shapes={"image": (2, 9, 9, 3)}).save(
        tmp_path / "a.engine"
    )
    engine = o2t.load_engine(tmp_path / "a.engine")
    with ThreadPoolExecutor(3) as pool:
        for outputs in pool.map(engine.run, [IMAGE] * 12):
            np.testing.assert_allclose(outputs["upsampled"], expected(), atol=5e-3)
    assert o2t.verify(EXAMPLE, engine).device is not None


@pytest.mark.gpu
def test_a_loaded_engine_keeps_the_models_types():
    model = parse("(double[2] x, int16[2] n) => (double[2] y, int16[2] n) { y = Neg(x) }")
    feeds = {"x": np.array([1.5, -2]), "n": np.array([-7, 300], np.int16)}
    outputs = o2t.load_engine(o2t.convert(model).plan).run(feeds)
    np.testing.assert_array_equal(outputs["y"], -feeds["x"], strict=True)
    np.testing.assert_array_equal(outputs["n"], feeds["n"], strict=True)
