"""The functions and classes behind the package's public names."""

from __future__ import annotations

import logging
import os
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx2trt_layers.accuracy.check import check_accuracy
from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.input_files import Samples, read_samples
from onnx2trt_layers.accuracy.results import AccuracyReport
from onnx2trt_layers.engine.axes import InputAxes
from onnx2trt_layers.engine.files import write_atomically
from onnx2trt_layers.engine.profiles import ShapeRequest, Shapes
from onnx2trt_layers.engine.runner import Runner, unusable_gpu
from onnx2trt_layers.engine.tensorrt import load_tensorrt, module_of
from onnx2trt_layers.errors import AccuracyError, UsageError
from onnx2trt_layers.frontend.loading import ModelSource, load_model
from onnx2trt_layers.lowered import lower
from onnx2trt_layers.lowering.boundary import lower_model
from onnx2trt_layers.narrowing import lower_in_precision
from onnx2trt_layers.network import Network
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.report import Report, make_report

_log = logging.getLogger(__name__)


class Engine:
    """A TensorRT plan to save or run. Get one from `convert` or `load_engine`."""

    def __init__(self, trt: Any, plan: bytes, report: Report | None = None) -> None:
        self._trt = trt
        #: The serialized plan, which any TensorRT runtime of the same release loads.
        self.plan = plan
        #: What the conversion found; None for a loaded engine.
        self.report = report

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._trt, self.plan)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan. An existing file is replaced whole or not at all."""
        write_atomically(Path(path), self.plan)

    def run(self, inputs: Any, *, stream: Any = None, cuda_graph: bool = False) -> dict[str, Any]:
        """Runs on the GPU. Takes arrays by name or in the model's order, and gives them by name.

        NumPy arrays give NumPy arrays. GPU arrays (DLPack or `__cuda_array_interface__`) are read
        in place and give GPU arrays; then with `stream` the call returns without waiting.
        `cuda_graph` replays a recording while shapes and addresses repeat. Threads may share it.
        """
        return self._runner.run(inputs, stream, cuda_graph)


def convert(
    model: ModelSource,
    *,
    shapes: Shapes | None = None,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    inputs: Samples | None = None,
    verify: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    tensorrt: str = "auto",
) -> Engine:
    """Converts a model, builds its engine, and checks it against onnxruntime.

    Shape ranges that are left out are chosen, and cover `inputs`. The check runs on `inputs`, or
    else on seeded data. Raises `UsageError`, `ConversionError` or `AccuracyError`.
    """
    request = ShapeRequest.of(shapes, min_shapes, opt_shapes, max_shapes)
    tolerance = Tolerance(rtol, atol)
    kept = (keep_fp32,) if isinstance(keep_fp32, str) else tuple(keep_fp32)
    settings = Settings(precision, kept, quantization, deconvolution)
    _log.info("Reading the model")
    loaded = load_model(model)
    samples = read_samples(inputs, loaded)
    trt = load_tensorrt(tensorrt)
    lowered = lower_in_precision(trt, loaded, request, samples, settings)
    plan = lowered.build()
    accuracy = check_accuracy(lowered, plan, samples, tolerance) if verify else None
    if accuracy is not None and not accuracy.passed:
        raise AccuracyError(accuracy)
    return Engine(trt, plan, make_report(lowered, len(plan), accuracy))


def load_engine(source: str | os.PathLike[str] | bytes, *, tensorrt: str = "auto") -> Engine:
    """Opens a saved plan, whoever built it. It reaches the GPU when it is first run."""
    try:
        plan = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read '{error.filename}': {error.strerror}.") from None
    return Engine(load_tensorrt(tensorrt), plan)


def verify(
    model: ModelSource,
    engine: Engine | str | os.PathLike[str] | None = None,
    *,
    inputs: Samples | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tensorrt: str = "auto",
) -> AccuracyReport:
    """Checks a model's conversion in replay, and `engine` on the GPU if one is given.

    A mismatch is reported, not raised: read `passed`. An engine that cannot run here does not pass.
    """
    tolerance, loaded = Tolerance(rtol, atol), load_model(model)
    samples = read_samples(inputs, loaded)
    if engine is None:
        lowered = lower(load_tensorrt(tensorrt), loaded, None, samples)
        return check_accuracy(lowered, None, samples, tolerance)
    if not isinstance(engine, Engine):
        engine = load_engine(engine, tensorrt=tensorrt)
    if reason := unusable_gpu(engine._trt):
        return AccuracyReport("onnxruntime", (), None, reason, f"The engine cannot run: {reason}.")
    lowered = lower(engine._trt, loaded, ShapeRequest.matching(engine._runner.profile), samples)
    return check_accuracy(lowered, engine.plan, samples, tolerance)


def populate_network(network: Any, model: ModelSource, *, shapes: Shapes | None = None) -> None:
    """Adds a model's inputs, layers and outputs to your own strongly typed INetworkDefinition.

    Axes that `shapes` does not fix stay dynamic, for your optimization profile. The weights live
    as long as `network`.
    """
    trt = module_of(network)
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    if trt.__name__ == "tensorrt" and typed is not None and not network.get_flag(typed):
        raise UsageError("Create the network with the STRONGLY_TYPED flag.")
    loaded = load_model(model)
    axes = InputAxes(loaded.graph.inputs, ShapeRequest.of(shapes), may_be_empty=True)
    net = Network(trt, network)
    weakref.finalize(network, lambda weights: None, net.weights)
    lower_model(net, loaded, axes.shapes)
