"""NVIDIA's ONNX parser, the peer. Only benchmarks and cross-checks use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from onnx2trt_layers.compiler.building import configure
from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.network.settings import BuilderSettings
from onnx2trt_layers.runtime.profiles import Profile
from onnx2trt_layers.target import log
from onnx2trt_layers.target.target import Target


@contextmanager
def parsed(trt: Any, model: onnx.ModelProto | Path) -> Iterator[Any]:
    """The parser's network. The parser owns its weights, so it is valid only inside the block."""
    definition = Target(trt).create_network()
    parser = trt.OnnxParser(definition, log.logger(trt))
    if isinstance(model, Path):
        accepted = parser.parse_from_file(str(model))
    else:
        accepted = parser.parse(model.SerializeToString())
    errors = log.take_errors()
    if not accepted:
        cause = parser.get_error(0).desc() if parser.num_errors else errors
        raise ConversionError(f"The parser refuses the model: {cause}")
    yield definition


def build_with_parser(
    trt: Any, model: onnx.ModelProto | Path, profile: Profile, capabilities: tuple[str, ...] = ()
) -> bytes:
    """The parser's plan. `profile.values` may name inputs that turn out not to feed shapes."""
    with parsed(trt, model) as definition:
        builder = definition.builder
        config, ranges = builder.create_builder_config(), builder.create_optimization_profile()
        try:
            for tensor in map(definition.get_input, range(definition.num_inputs)):
                if tensor.is_shape_tensor:
                    ranges.set_shape_input(tensor.name, *profile.values[tensor.name])
                elif -1 in tuple(tensor.shape):
                    ranges.set_shape(tensor.name, *profile.shapes[tensor.name])
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ConversionError(f"The parser's network takes no such profile: {error}") from None
        config.add_optimization_profile(ranges)
        configure(Target(trt, capabilities), config, BuilderSettings())
        plan = builder.build_serialized_network(definition, config)
    if plan is None:
        raise ConversionError(f"The parser's network does not build: {log.take_errors()}")
    return bytes(plan)
