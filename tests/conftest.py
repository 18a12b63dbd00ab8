import os

# Each test worker has one core; thread pools would only fight over it.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Nothing is written to the user's own cache.
os.environ["ONNX2TRT_KERNEL_CACHE"] = "off"
# Some tests load onnxruntime before the package can turn this off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--models", action="store_true", help="also convert the real models")
    parser.addoption("--require-gpu", action="store_true", help="stop if engines cannot be run")


def _missing_gpu():
    from onnx2trt_layers.runtime.runner import unusable_gpu
    from tests.support.harness import trt

    return unusable_gpu(trt)


def pytest_configure(config):
    if config.getoption("--require-gpu") and (reason := _missing_gpu()):
        raise pytest.UsageError(f"Engines cannot be run: {reason}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _missing_gpu()):
        pytest.skip(f"needs a GPU: {reason}")
    if item.get_closest_marker("models") and not item.config.getoption("--models"):
        pytest.skip("fetches or exports a real model: pass --models")
