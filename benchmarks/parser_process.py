"""File to engine with NVIDIA's parser, importing nothing that the parser does not need.

Arguments: the TensorRT module, the model, the engine, and the shape ranges as JSON.
"""

import importlib
import json
import sys


def main(module: str, model: str, engine: str, ranges: str) -> None:
    trt = importlib.import_module(module)
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(model):
        sys.exit("The parser refuses the model.")
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for name, shapes in json.loads(ranges).items():
        profile.set_shape(name, *shapes)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        sys.exit("The parser's network does not build.")
    with open(engine, "wb") as file:
        file.write(plan)


if __name__ == "__main__":
    main(*sys.argv[1:])
