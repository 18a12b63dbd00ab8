"""Finds out whether refittable engines build here."""

from functools import cache

import numpy as np

from onnx2trt_layers.target import cuda, log
from onnx2trt_layers.target.target import Target

#: What TensorRT logs when the driver rejects its PTX as too new.
_OLD_DRIVER = "CUDA error 222"


def why_not_refittable(target: Target) -> str | None:
    if reason := cuda.missing_gpu():
        return f"that needs a GPU, and {reason}"
    return _trial(target, cuda.current_device())


@cache
def _trial(target: Target, gpu: int) -> str | None:
    trt, network, matrix = target.trt, target.create_network(), np.ones((8, 8), np.float32)
    x, plain = network.add_input("x", trt.float32, [4, 8]), trt.MatrixOperation.NONE
    weights = network.add_constant(matrix.shape, matrix).get_output(0)
    network.mark_output(network.add_matrix_multiply(x, plain, weights, plain).get_output(0))
    config = network.builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.REFIT)
    target.set_capabilities(config)
    with log.muted_stderr():
        plan = network.builder.build_serialized_network(network, config)
    errors = log.take_errors()
    if plan is not None:
        return None
    if _OLD_DRIVER in errors:
        return (
            "the driver is older than the CUDA that this TensorRT was built with. Upgrade the "
            "driver, or install for CUDA 12"
        )
    advice = ". Try without --compute-capabilities" if target.compute_capabilities else ""
    return f"even a small one fails to build ({errors}){advice}"
