"""Turns a network into a plan."""

from typing import Any

from onnx2trt_layers.compiler.refitting import Refit
from onnx2trt_layers.compiler.timing_cache import keeping_timings, timing_cache_file
from onnx2trt_layers.errors import BuildFailure, UsageError
from onnx2trt_layers.network import Network
from onnx2trt_layers.network.settings import BuilderSettings
from onnx2trt_layers.runtime.description import with_description
from onnx2trt_layers.runtime.metadata import Metadata, storing
from onnx2trt_layers.runtime.plan_tag import MEMORY_BY_SHAPE, with_entry, with_recipe
from onnx2trt_layers.runtime.profiles import Profile
from onnx2trt_layers.runtime.signature import Signature
from onnx2trt_layers.target import log
from onnx2trt_layers.target.target import Target


def build_plan(
    net: Network,
    signature: Signature,
    *profiles: Profile,
    refit: Refit | None = None,
    metadata: Metadata | None = None,
) -> memoryview:
    builder, tag = net.definition.builder, signature.tag(net.attempt)
    config = builder.create_builder_config()
    if refit is not None:
        refit.mark(config)
        tag = with_recipe(tag, refit.recipe.entry())
    if net.facts.allows_memory_by_shape:
        tag = with_entry(tag, MEMORY_BY_SHAPE, 1)
    net.definition.name = with_description(tag, net, signature, profiles)
    log.take_errors()
    configure(net.target, config, net.settings.builder)
    for profile in profiles:
        _add_profile(net, config, profile)
    timings = timing_cache_file(net.target, net.settings.builder.timing_cache)
    with keeping_timings(config, timings), storing(net, metadata or {}):
        plan = builder.build_serialized_network(net.definition, config)
        if plan is None:
            raise BuildFailure(f"TensorRT could not build the engine: {log.take_errors()}")
    log.take_errors()
    return memoryview(plan).cast("B")  # TensorRT calls its bytes floats.


def configure(target: Target, config: Any, wanted: BuilderSettings) -> None:
    trt = target.trt
    if wanted.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, wanted.workspace)
    if wanted.optimization_level is not None:
        config.builder_optimization_level = wanted.optimization_level
    if wanted.detailed:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not wanted.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    target.set_capabilities(config)
    if log.has_errors():
        raise UsageError(f"TensorRT rejects the builder's settings: {log.take_errors()}")


def _add_profile(net: Network, config: Any, profile: Profile) -> None:
    dynamic = {
        name: shapes
        for name, shapes in profile.shapes.items()
        if not all(isinstance(size, int) for size in net.inputs[name].shape)
    }
    if dynamic or profile.values:
        ranges = net.definition.builder.create_optimization_profile()
        try:
            for name, shapes in dynamic.items():
                ranges.set_shape(name, *shapes)
            for name, values in profile.values.items():
                ranges.set_shape_input(name, *values)
        except (RuntimeError, ValueError):
            raise UsageError(f"TensorRT rejects the shape ranges: {log.take_errors()}") from None
        config.add_optimization_profile(ranges)
