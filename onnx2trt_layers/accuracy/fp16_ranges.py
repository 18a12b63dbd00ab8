"""Measures the values that each node sees, to tell which nodes FP16 can hold."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TypeAlias

from onnx2trt_layers.accuracy.sample_set import wanted_shapes
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.lowering.precision import finite_range
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.replay import ReplayError
from onnx2trt_layers.runtime.bundle_steps import OutOfBounds

_log = logging.getLogger(__name__)


Extremes: TypeAlias = dict[str, tuple[float, float]]


def measure_ranges(profiles: Iterable[tuple[Lowered, Sequence[Mapping[str, Array]]]]) -> Extremes:
    """By node, the extremes of the floats that its layers read and write in FP32 replays."""
    _log.info("Looking for values that overflow FP16")
    ranges: Extremes = {}
    for lowered, samples in profiles:
        _widen(ranges, lowered, samples)
    return ranges


def _widen(ranges: Extremes, lowered: Lowered, samples: Sequence[Mapping[str, Array]]) -> None:
    structure = lowered.replayer.structure
    extremes: Extremes = {}

    def observe(name: str, operands: Sequence[Array], array: Array) -> Array:
        wide = array.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)  # Some kernels sum in float64.
        low, high = finite_range(array) if wide else (0.0, 0.0)
        least, most = extremes.get(name, (0.0, 0.0))
        extremes[name] = min(low, least), max(high, most)
        return array

    hooks = {name: partial(observe, name) for name in structure.producers}
    drawn = (wanted.feeds(lowered) for wanted in wanted_shapes(lowered, samples))
    for feeds in chain(samples, drawn):
        for name, array in feeds.items():
            observe(name, [], array)
        with suppress(OutOfBounds, ReplayError):  # What is not reached stays in FP32.
            lowered.replay(feeds, hooks=hooks)
    for step in structure.steps:
        if step.kind != "CONSTANT" and any(name in extremes for name in step.outputs):
            seen = [extremes.get(name, (0.0, 0.0)) for name in (*step.inputs, *step.outputs)]
            lows, highs = zip(*seen, ranges.get(step.layer.metadata, (0.0, 0.0)), strict=True)
            ranges[step.layer.metadata] = min(lows), max(highs)
