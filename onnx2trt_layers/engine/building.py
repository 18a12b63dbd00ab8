"""Turns a network into a plan."""

from onnx2trt_layers.engine.profiles import Profile
from onnx2trt_layers.engine.signature import Signature
from onnx2trt_layers.errors import BuildFailure, UsageError
from onnx2trt_layers.network import Network, log


def build_plan(net: Network, signature: Signature, profile: Profile) -> memoryview:
    builder = net.definition.builder
    config = builder.create_builder_config()
    net.definition.name = signature.tag(net.settings)
    log.take_errors()
    dynamic = {
        name: shapes
        for name, shapes in profile.shapes.items()
        if not all(isinstance(size, int) for size in net.inputs[name].shape)
    }
    if dynamic or profile.values:
        ranges = builder.create_optimization_profile()
        try:
            for name, shapes in dynamic.items():
                ranges.set_shape(name, *shapes)
            for name, values in profile.values.items():
                ranges.set_shape_input(name, *values)
        except (RuntimeError, ValueError):
            raise UsageError(f"TensorRT rejects the shape ranges: {log.take_errors()}") from None
        config.add_optimization_profile(ranges)
    plan = builder.build_serialized_network(net.definition, config)
    if plan is None:
        raise BuildFailure(f"TensorRT could not build the engine: {log.take_errors()}")
    log.take_errors()
    return memoryview(plan).cast("B")  # TensorRT calls its bytes floats.
