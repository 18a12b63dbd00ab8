"""Turns a network into a plan."""

from typing import Any

from onnx2trt_layers.engine import cuda
from onnx2trt_layers.engine.profiles import Profile
from onnx2trt_layers.engine.signature import Signature
from onnx2trt_layers.engine.tensorrt import describe
from onnx2trt_layers.errors import BuildFailure, UsageError
from onnx2trt_layers.network import Network, log
from onnx2trt_layers.network.settings import BuilderSettings


def build_plan(net: Network, signature: Signature, *profiles: Profile) -> memoryview:
    builder = net.definition.builder
    config = builder.create_builder_config()
    net.definition.name = signature.tag(net.settings)
    log.take_errors()
    configure(net.trt, config, net.settings.builder)
    for profile in profiles:
        _add_profile(net, config, profile)
    plan = builder.build_serialized_network(net.definition, config)
    if plan is None:
        raise BuildFailure(f"TensorRT could not build the engine: {log.take_errors()}")
    log.take_errors()
    return memoryview(plan).cast("B")  # TensorRT calls its bytes floats.


def configure(trt: Any, config: Any, wanted: BuilderSettings) -> None:
    if wanted.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, wanted.workspace)
    if wanted.optimization_level is not None:
        config.builder_optimization_level = wanted.optimization_level
    if wanted.detailed:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if chosen := targets(trt, wanted):
        config.num_compute_capabilities = len(chosen)
        for index, target in enumerate(chosen):
            config.set_compute_capability(target, index)
    if log.has_errors():
        raise UsageError(f"TensorRT rejects the builder's settings: {log.take_errors()}")


def targets(trt: Any, wanted: BuilderSettings) -> list[Any]:
    """The `trt.ComputeCapability` members to build for; none leaves the choice to TensorRT."""
    names = wanted.compute_capabilities
    if "current" in names and (reason := cuda.missing_gpu()):
        raise UsageError(f"Building for the current GPU needs one, and {reason}.")
    if not hasattr(trt, "ComputeCapability"):
        if names not in ((), ("current",)):
            raise UsageError(
                f"{describe(trt)} builds for the GPU that is present. Only TensorRT-RTX takes "
                "compute capabilities."
            )
        return []
    members = trt.ComputeCapability.__members__.items()
    known = {name.lower().removeprefix("sm"): member for name, member in members if name != "NONE"}
    for name in names:
        if name not in known:
            raise UsageError(
                f"{describe(trt)} has no compute capability '{name}'. It has: {', '.join(known)}."
            )
    return [known[name] for name in names]


def other_gpu(wanted: BuilderSettings) -> str | None:
    """Why the GPU that is present is not one that the plan is for, if so."""
    names = wanted.compute_capabilities
    if not names or cuda.missing_gpu() or {"current", cuda.compute_capability()} & set(names):
        return None
    return f"it is built for compute capability {', '.join(names)}, not this {cuda.device_name()}"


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
