"""Choosing a GPU, and arrays from the host. What needs two GPUs is skipped with one."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import onnx2trt_layers as o2t
from onnx2trt_layers.runtime.device_arrays import device_of, device_view, shared_on_host
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.target import Target
from tests.support.files import parse
from tests.support.harness import trt

X = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)
NEG = parse("(float[4,3] x) => (float[4,3] y) { y = Neg(x) }")


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.fixture(scope="module")
def plan():
    return o2t.convert(NEG, verify=False).plan


@pytest.mark.parametrize("array", [X, X.T, X[::-2, 1:], X[:0], X[1, 1, ...], X > 0, X.astype("i1")])
def test_a_host_array_that_offers_only_dlpack(array):
    given = OnlyDLPack(array)
    assert (device_view("x", given, 7), device_of([given, X, [1]])) == (None, None)
    np.testing.assert_array_equal(shared_on_host("x", given), array, strict=True)


def test_host_tensors_of_pytorch():
    torch = pytest.importorskip("torch")
    shared = shared_on_host("x", torch.tensor(X).bfloat16().T)
    np.testing.assert_array_equal(shared, X.T.astype(ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize("device", [-1, "cpu", "cuda:x", 1.5, True, ""])
def test_what_is_no_device(plan, device):
    with pytest.raises(o2t.UsageError, match="A device is a GPU's number"):
        o2t.load_engine(plan, device=device)


@pytest.mark.parametrize("device", [99, "99", " cuda:99"])
def test_a_gpu_that_is_not_there(plan, device):
    with pytest.raises(o2t.UsageError, match="GPU 99"):
        o2t.load_engine(plan, device=device)


@pytest.mark.skipif(not hasattr(trt, "ComputeCapability"), reason="builds for the GPU anyway")
@pytest.mark.parametrize(
    ("present", "asked", "built", "runs"),
    [
        ("75", (), ("75",), True),
        ("75", ("portable",), (), False),
        ("75", ("89",), ("89",), False),
        ("86", (), (), True),
    ],
)
def test_the_default_plan_runs_on_turing(monkeypatch, present, asked, built, runs):
    monkeypatch.setattr(cuda, "missing_gpu", lambda: None)
    monkeypatch.setattr(cuda, "compute_capability", lambda: present)
    monkeypatch.setattr(cuda, "device_name", lambda: "card")
    target = Target(trt, asked)
    assert (target.compute_capabilities, target.other_gpu() is None) == (built, runs)
    assert (target.note is not None) == (built == ("75",))


@pytest.mark.gpu
def test_dlpack_from_the_host_is_run(plan):
    np.testing.assert_array_equal(o2t.load_engine(plan).run([OnlyDLPack(X)])["y"], -X)


@pytest.mark.gpu
def test_threads_share_one_engine_on_a_chosen_gpu(plan):
    engine = o2t.load_engine(plan, device="cuda:0")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda step: engine.run([X + step])["y"], range(8)))
    np.testing.assert_array_equal(results, [-(X + step) for step in range(8)])
    assert list(engine._runners) == [0]


@pytest.mark.gpu
def test_the_gpu_of_an_array():
    array = o2t.to_gpu(X, device=0)

    class OnlyTheInterface:
        __cuda_array_interface__ = array.__cuda_array_interface__

    assert device_of([X, array]) == device_of([OnlyTheInterface()]) == 0


@pytest.mark.gpu
def test_a_failed_capture_is_not_tried_again(plan, monkeypatch):
    engine, tries, x, y = o2t.load_engine(plan), [], o2t.to_gpu(X), o2t.to_gpu(X)
    monkeypatch.setattr(cuda, "capture", lambda enqueue, stream: tries.append(stream))
    for _ in range(6):
        engine.run([x], outputs={"y": y}, cuda_graph=True)
    np.testing.assert_array_equal(y.numpy(), -X)
    assert len(tries) == 1


@pytest.mark.gpu
def test_a_run_follows_its_arrays_to_another_gpu(plan):
    if cuda.check(cuda.runtime().cudaGetDeviceCount()) < 2:
        pytest.skip("needs two GPUs")
    engine = o2t.load_engine(plan)
    for device in (1, 0, 1):
        y = engine.run([o2t.to_gpu(X, device=device)])["y"]
        assert (device_of([y]), cuda.current_device()) == (device, 0)
        np.testing.assert_array_equal(y.numpy(), -X)
    with pytest.raises(o2t.UsageError, match="on the engine's GPU"):
        engine.run([o2t.to_gpu(X, device=1)], outputs={"y": o2t.to_gpu(X, device=0)})


@pytest.mark.gpu
def test_a_conversion_keeps_its_gpu():
    engine = o2t.convert(NEG, device="cuda:0")
    assert (engine.device, engine.report.accuracy.device) == (0, cuda.device_name())
    assert o2t.verify(NEG, engine).passed
