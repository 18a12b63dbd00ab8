"""The functions behind the package's public names."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from onnx2trt_layers.accuracy.inputs.files import Samples
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.errors import AccuracyError, UsageError
from onnx2trt_layers.frontend.loading import ModelSource
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.limits import TUNING_SECONDS
from onnx2trt_layers.lowering.model_io import lower_model
from onnx2trt_layers.lowering.plugins import Plugin
from onnx2trt_layers.pipeline import driver, steps
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.options import model_options
from onnx2trt_layers.refitting.conversion import as_built, refit_engine
from onnx2trt_layers.runtime.engine import Engine, load_engine
from onnx2trt_layers.runtime.profiles import GivenShapes, ShapeRequest
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.shapes.input_axes import InputAxes
from onnx2trt_layers.target import cuda, log
from onnx2trt_layers.target.target import Target, parse_compute_capabilities
from onnx2trt_layers.target.tensorrt import module_of

PathLike: TypeAlias = str | os.PathLike[str]


def convert(
    model: ModelSource,
    *,
    shapes: GivenShapes | None = None,
    min_shapes: GivenShapes | None = None,
    opt_shapes: GivenShapes | None = None,
    max_shapes: GivenShapes | None = None,
    profiles: Iterable[Mapping[str, GivenShapes]] = (),
    static_profile: bool = True,
    cache_length: int | None = None,
    pad_outputs: int | None = None,
    inputs: Samples | None = None,
    verify: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    max_error: float | None = None,
    float64_as_float32: bool = False,
    precision: str | None = None,
    int8: bool = False,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    converters: Iterable[Plugin] = (),
    passes: Iterable[Plugin] = (),
    skip_passes: Iterable[str] = (),
    fallback: str | None = None,
    external_data: PathLike | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    compute_capabilities: Iterable[str | float] = (),
    workspace: int | None = None,
    optimization_level: int | None = None,
    tf32: bool = True,
    refit: bool = False,
    tune: bool | float = False,
    picks: PathLike | None = None,
    cache: PathLike | None = None,
    timing_cache: PathLike | None = None,
    tensorrt: str = "auto",
    device: int | str | None = None,
) -> Engine:
    """Converts a model, builds its engine, and checks it against onnxruntime.

    Shape ranges that are left out are chosen, and cover `inputs`. The check runs on `inputs`, or
    else on seeded data. For several shape profiles, give the four shape arguments as a dict for
    each in `profiles`. `workspace` is in bytes, and `cache` is a folder. `passes` edit the model
    first, as an onnx-graphsurgeon graph. `max_error` keeps as few nodes in FP32 as bring every
    output within that absolute error. `tune`, True or some seconds, times the forms on this GPU,
    and `picks` is a file from `Engine.save_picks`. `constants` are inputs to build in, and
    `cache_length` builds a key-value cache at that length, to be updated in place. `int8`
    quantizes a float model on `inputs`, and `refit` lets the weights be replaced later.
    `pad_outputs` pads outputs whose length depends on data, to give one plain plan.
    Raises `UsageError`, `ConversionError` or `AccuracyError`.
    """
    single = ShapeRequest.of(shapes, min_shapes, opt_shapes, max_shapes)
    several = tuple(map(ShapeRequest.of_profile, profiles))
    if several and any(single):
        raise UsageError("With `profiles`, give all shapes inside them.")
    options = model_options(
        precision=precision,
        keep_fp32=keep_fp32,
        quantization=quantization,
        deconvolution=deconvolution,
        converters=converters,
        passes=passes,
        skip_passes=skip_passes,
        fallback=fallback,
        external_data=external_data,
        constants=constants,
    )
    options = options.with_settings(
        static_profile=static_profile,
        further_profiles=static_profile,
        cache_length=cache_length,
        pad_outputs=pad_outputs,
    )
    options = options.with_builder(timing_cache=_path(timing_cache), tf32=tf32, refittable=refit)
    options = replace(
        options.with_builder(workspace=workspace, optimization_level=optimization_level),
        tensorrt=tensorrt,
        compute_capabilities=parse_compute_capabilities(compute_capabilities),
        profiles=several or (single,),
        cache=_path(cache),
        tune=TUNING_SECONDS if tune is True else None if tune is False else tune,
        picks=_path(picks),
        inputs=inputs,
        int8=int8,
        verify=verify,
        tolerance=Tolerance(rtol, atol),
        max_error=max_error,
        float64_as_float32=float64_as_float32,
    )
    with cuda.on_device(number := cuda.device_number(device)):
        engine = engine_for(steps.load(model, options))
    engine.device = number
    return engine


def engine_for(job: Job) -> Engine:
    if job.options.int8:
        from onnx2trt_layers.int8.conversion import make_int8_engine  # It loads onnxruntime.

        return make_int8_engine(job)
    return driver.convert(job)


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def verify(
    model: ModelSource,
    engine: Engine | PathLike | None = None,
    *,
    shapes: GivenShapes | None = None,
    pad_outputs: int | None = None,
    inputs: Samples | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_error: float | None = None,
    float64_as_float32: bool = False,
    precision: str | None = None,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    converters: Iterable[Plugin] = (),
    passes: Iterable[Plugin] = (),
    skip_passes: Iterable[str] = (),
    fallback: str | None = None,
    external_data: PathLike | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    tensorrt: str = "auto",
    device: int | str | None = None,
) -> AccuracyReport:
    """Checks a model's conversion in replay, and `engine` on the GPU if one is given.

    An engine brings its own shape ranges, and one of ours its precision and other settings too.
    A mismatch is reported, not raised: read `passed`. An engine that cannot run here does not pass.
    """
    if engine is not None and shapes:
        raise UsageError("An engine is checked over its own shapes. Choose some with `inputs`.")
    options = model_options(
        precision=precision,
        keep_fp32=keep_fp32,
        quantization=quantization,
        deconvolution=deconvolution,
        converters=converters,
        passes=passes,
        skip_passes=skip_passes,
        fallback=fallback,
        external_data=external_data,
        constants=constants,
    )
    options = replace(
        options.with_settings(pad_outputs=pad_outputs),
        tensorrt=tensorrt,
        profiles=(ShapeRequest.of(shapes),),
        inputs=inputs,
        tolerance=Tolerance(rtol, atol),
        max_error=max_error,
        float64_as_float32=float64_as_float32,
    )
    loaded = None if engine is None else _loaded(engine, tensorrt)
    with cuda.on_device(_device_for(loaded, device)):
        job = steps.load(model, options)
        if loaded is not None and (reason := unusable_gpu(loaded._trt)):
            error = f"The engine cannot run: {reason}."
            return AccuracyReport("onnxruntime", (), None, reason, error)
        try:
            return driver.verify(job, loaded)
        except AccuracyError as failure:
            return failure.report


def refit(
    model: ModelSource,
    engine: Engine | PathLike,
    *,
    inputs: Samples | None = None,
    verify: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    max_error: float | None = None,
    converters: Iterable[Plugin] = (),
    passes: Iterable[Plugin] = (),
    skip_passes: Iterable[str] = (),
    external_data: PathLike | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    device: int | str | None = None,
) -> Engine:
    """A checked copy of an engine that was converted with `refit=True`, with `model`'s weights.

    The model must have the same graph. The engine brings its shape ranges and other settings.
    """
    options = model_options(
        converters=converters,
        passes=passes,
        skip_passes=skip_passes,
        external_data=external_data,
        constants=constants,
    )
    options = replace(
        options, inputs=inputs, verify=verify, tolerance=Tolerance(rtol, atol), max_error=max_error
    )
    old = _loaded(engine, "auto")
    with cuda.on_device(number := _device_for(old, device)):
        new = refit_engine(steps.load(model, as_built(options, old)), old)
    new.device = number
    return new


def _loaded(engine: Engine | PathLike, tensorrt: str) -> Engine:
    return engine if isinstance(engine, Engine) else load_engine(engine, tensorrt=tensorrt)


def _device_for(engine: Engine | None, device: int | str | None) -> int | None:
    return engine.device if engine is not None and device is None else cuda.device_number(device)


def populate_network(
    network: Any,
    model: ModelSource,
    *,
    shapes: GivenShapes | None = None,
    precision: str | None = None,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    converters: Iterable[Plugin] = (),
    passes: Iterable[Plugin] = (),
    skip_passes: Iterable[str] = (),
    external_data: PathLike | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    float64_as_float32: bool = False,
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
    options = model_options(
        precision=precision,
        keep_fp32=keep_fp32,
        quantization=quantization,
        deconvolution=deconvolution,
        converters=converters,
        passes=passes,
        skip_passes=skip_passes,
        external_data=external_data,
        constants=constants,
    )
    options = replace(options, profiles=(request,), float64_as_float32=float64_as_float32)
    job = steps.load(model, options, Target(trt))
    axes = InputAxes(job.model.graph.inputs, job.options.profiles[0], may_be_empty=True)
    attempt = job.attempt
    if precision == "fp16" or steps.has_float64(job):  # Only those need a run of the model.
        attempt = steps.first_attempt(job, steps.choose_profiles(job))
    steps.check_keep_fp32(job)
    net = new_network(job.target, attempt, network)
    weakref.finalize(network, lambda weights: None, net.weights)
    with log.hearing(trt, network):
        lower_model(net, job.model, axes.shapes)
