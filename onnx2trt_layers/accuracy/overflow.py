"""Measures the values that each node sees, to tell which nodes FP16 can hold."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from onnx2trt_layers.accuracy.samples import draw_inputs
from onnx2trt_layers.lowered import Lowered
from onnx2trt_layers.lowering.precision import finite_range
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.replay import ReplayError
from onnx2trt_layers.stages.program import OutOfBounds

_log = logging.getLogger(__name__)


def measure_ranges(
    lowered: Lowered, samples: Sequence[Mapping[str, Array]]
) -> dict[str, tuple[float, float]]:
    """By node, the extremes of the floats that its layers read and write in an FP32 replay."""
    _log.info("Looking for values that overflow FP16")
    structure = lowered.replayer.structure
    extremes: dict[str, tuple[float, float]] = {}

    def observe(name: str, operands: Sequence[Array], array: Array) -> Array:
        wide = array.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)  # Some kernels sum in float64.
        low, high = finite_range(array) if wide else (0.0, 0.0)
        least, most = extremes.get(name, (0.0, 0.0))
        extremes[name] = min(low, least), max(high, most)
        return array

    hooks = {name: partial(observe, name) for name in structure.producers}
    drawn = (dict(draw_inputs(lowered, point, seed)) for seed, point in enumerate(lowered.probes))
    for feeds in samples or drawn:
        for name, array in feeds.items():
            observe(name, [], array)
        with suppress(OutOfBounds, ReplayError):  # What is not reached stays in FP32.
            lowered.replay(feeds, hooks=hooks)
    ranges: dict[str, tuple[float, float]] = {}
    for step in structure.steps:
        if step.kind != "CONSTANT" and any(name in extremes for name in step.outputs):
            seen = [extremes.get(name, (0.0, 0.0)) for name in (*step.inputs, *step.outputs)]
            lows, highs = zip(*seen, ranges.get(step.layer.metadata, (0.0, 0.0)), strict=True)
            ranges[step.layer.metadata] = min(lows), max(highs)
    return ranges
