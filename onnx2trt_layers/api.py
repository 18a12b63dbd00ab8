"""The functions behind the package's public names."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from onnx2trt_layers import conversion
from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.input_files import Samples
from onnx2trt_layers.accuracy.results import AccuracyReport
from onnx2trt_layers.engine.axes import InputAxes
from onnx2trt_layers.engine.profiles import ShapeRequest, Shapes
from onnx2trt_layers.engine.tensorrt import load_tensorrt, module_of
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.frontend.loading import ModelSource, load_model
from onnx2trt_layers.lowering.boundary import lower_model
from onnx2trt_layers.lowering.plugins import Plugin, collect
from onnx2trt_layers.narrowing import measured
from onnx2trt_layers.network import Network
from onnx2trt_layers.network.settings import BuilderSettings, Settings, capabilities
from onnx2trt_layers.options import Options
from onnx2trt_layers.runnable import Engine

PathLike: TypeAlias = str | os.PathLike[str]


def convert(
    model: ModelSource,
    *,
    shapes: Shapes | None = None,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    profiles: Iterable[Mapping[str, Shapes]] = (),
    inputs: Samples | None = None,
    verify: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    converters: Iterable[Plugin] = (),
    fallback: str | None = None,
    external_data: PathLike | None = None,
    compute_capabilities: Iterable[str | float] = (),
    workspace: int | None = None,
    optimization_level: int | None = None,
    cache: PathLike | None = None,
    tensorrt: str = "auto",
) -> Engine:
    """Converts a model, builds its engine, and checks it against onnxruntime.

    Shape ranges that are left out are chosen, and cover `inputs`. The check runs on `inputs`, or
    else on seeded data. For several shape profiles, give the four shape arguments as a dict for
    each in `profiles`. `workspace` is in bytes, and `cache` is a folder.
    Raises `UsageError`, `ConversionError` or `AccuracyError`.
    """
    single = ShapeRequest.of(shapes, min_shapes, opt_shapes, max_shapes)
    several = tuple(map(ShapeRequest.of_profile, profiles))
    if several and any(single):
        raise UsageError("With `profiles`, give all shapes inside them.")
    settings = _settings(precision, keep_fp32, quantization, deconvolution, converters, fallback)
    builder = BuilderSettings(capabilities(compute_capabilities), workspace, optimization_level)
    options = Options(
        external_data=_path(external_data),
        tensorrt=tensorrt,
        profiles=several or (single,),
        settings=replace(settings, builder=builder),
        cache=_path(cache),
        inputs=inputs,
        verify=verify,
        tolerance=Tolerance(rtol, atol),
    )
    return conversion.convert(model, options)


def load_engine(source: PathLike | bytes, *, tensorrt: str = "auto") -> Engine:
    """Opens a bundle, or anyone's saved plan. It reaches the GPU when it is first run."""
    try:
        plan = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read '{error.filename}': {error.strerror}.") from None
    return Engine(load_tensorrt(tensorrt), plan)


def verify(
    model: ModelSource,
    engine: Engine | PathLike | None = None,
    *,
    shapes: Shapes | None = None,
    inputs: Samples | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    converters: Iterable[Plugin] = (),
    fallback: str | None = None,
    external_data: PathLike | None = None,
    tensorrt: str = "auto",
) -> AccuracyReport:
    """Checks a model's conversion in replay, and `engine` on the GPU if one is given.

    An engine brings its own shape ranges, and one of ours its precision and other settings too.
    A mismatch is reported, not raised: read `passed`. An engine that cannot run here does not pass.
    """
    if engine is not None and shapes:
        raise UsageError("An engine is checked over its own shapes. Choose some with `inputs`.")
    options = Options(
        external_data=_path(external_data),
        tensorrt=tensorrt,
        profiles=(ShapeRequest.of(shapes),),
        settings=_settings(precision, keep_fp32, quantization, deconvolution, converters, fallback),
        inputs=inputs,
        tolerance=Tolerance(rtol, atol),
    )
    job = conversion.load(model, options)
    if engine is not None and not isinstance(engine, Engine):
        engine = load_engine(engine, tensorrt=tensorrt)
    return conversion.verify(job, engine)


def populate_network(
    network: Any,
    model: ModelSource,
    *,
    shapes: Shapes | None = None,
    precision: str | None = None,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    converters: Iterable[Plugin] = (),
    external_data: PathLike | None = None,
) -> None:
    """Adds a model's inputs, layers and outputs to your own strongly typed INetworkDefinition.

    Axes that `shapes` does not fix stay dynamic, for your optimization profile. The weights live
    as long as `network`.
    """
    trt = module_of(network)
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    if trt.__name__ == "tensorrt" and typed is not None and not network.get_flag(typed):
        raise UsageError("Create the network with the STRONGLY_TYPED flag.")
    request = ShapeRequest.of(shapes)
    settings = _settings(precision, keep_fp32, quantization, deconvolution, converters)
    loaded = load_model(model, external_data=_path(external_data))
    axes = InputAxes(loaded.graph.inputs, request, may_be_empty=True)
    net = Network(trt, network, measured(trt, loaded, request, (), settings))
    weakref.finalize(network, lambda weights: None, net.weights)
    lower_model(net, loaded, axes.shapes)


def _settings(
    precision: str | None,
    keep_fp32: Iterable[str],
    quantization: str,
    deconvolution: str,
    converters: Iterable[Plugin],
    fallback: str | None = None,
) -> Settings:
    kept = (keep_fp32,) if isinstance(keep_fp32, str) else tuple(keep_fp32)
    return Settings(
        precision, kept, quantization, deconvolution, collect(converters), fallback=fallback
    )


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
