"""Runs each known fault's reproducer without and with its remedy: python -m benchmarks.faults"""

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from benchmarks.workers import run_isolated
from onnx2trt_layers.accuracy.check import Check
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.compiler.lowered import Lowered, lower_and_build
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.errors import BuildFailure, UsageError
from onnx2trt_layers.frontend.decoding import decode_declared
from onnx2trt_layers.frontend.graph import Declared
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target import cuda, faults
from onnx2trt_layers.target.faults import CATALOGUE, Fault
from onnx2trt_layers.target.faults.entry import Reproducer
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import describe, load_tensorrt

RIGHT = "right"
_HEADER = '<ir_version: 10, opset_import: ["": 18]> reproducer '
_SECONDS = 90


def make_case(reproducer: Reproducer) -> tuple[onnx.ModelProto, list[dict[str, Array]]]:
    model, random = onnx.parser.parse_model(_HEADER + reproducer.graph), np.random.default_rng(0)
    for name, shape in reproducer.weights.items():
        values = random.standard_normal(shape) / math.prod(shape[1:]) ** 0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))

    def filled(declared: Declared, given: Any) -> Array:
        assert declared.dtype is not None
        if not isinstance(given, tuple):
            return np.array(given, declared.dtype)
        if dtypes.is_float(declared.dtype):
            return random.standard_normal(given).astype(declared.dtype)
        # Bytes take any value, and wider integers are small enough to be indices.
        return random.integers(256 if declared.dtype.itemsize == 1 else 5, size=given).astype(
            declared.dtype
        )

    inputs = list(map(decode_declared, model.graph.input))
    return model, [
        {each.name: filled(each, feed.get(each.name, each.shape)) for each in inputs}
        for feed in reproducer.feeds
    ]


def lower_reproducer(reproducer: Reproducer, target: Target, attempt: Attempt) -> Lowered:
    model, feeds = make_case(reproducer)
    if target.unremedied:
        attempt = attempt.with_settings(forms={**reproducer.faulty_forms, **attempt.settings.forms})
    return lower_in_stages(target, load_model(model), spanning(feeds), feeds, attempt)


def spanning(feeds: Sequence[Mapping[str, Array]]) -> ShapeRequest:
    """Shape ranges that span these inputs, and no more."""
    low, high = (
        {name: tuple(end([f[name].shape for f in feeds], 0).tolist()) for name in feeds[0]}
        for end in (np.min, np.max)
    )
    return ShapeRequest(low, {}, high)


def without_remedy(fault: Fault) -> Target:
    """The second try with both branches is off too, as it would hide a failed build."""
    return Target(load_tensorrt(), unremedied=frozenset([fault, faults.LAYERS_NEAR_CONDITIONAL]))


def attempt(reproducer: Reproducer, target: Target) -> str:
    """What happens to it. Without a GPU, only a failed build can show."""
    try:
        lowered, plan = lower_and_build(partial(lower_reproducer, reproducer, target), Attempt())
    except BuildFailure:
        return "no build"
    feeds = make_case(reproducer)[1]
    tolerance = Tolerance(0, 0) if reproducer.exact else Tolerance()
    try:
        report = Check(lowered, feeds, tolerance, unusable_gpu(target.trt)).run(lowered, plan)
    except UsageError:
        return "no run"
    if (mismatch := report.first_mismatch()) is not None:
        return f"wrong {mismatch.stage}"
    return "no run" if report.failed else RIGHT


def _attempt_named(job: tuple[str, bool]) -> str:
    fault, remedied = CATALOGUE[job[0]], job[1]
    return attempt(fault.reproducer, Target(load_tensorrt()) if remedied else without_remedy(fault))


def outcomes(jobs: Iterable[tuple[str, bool]], workers: int = 1) -> list[str]:
    """For each fault's name and whether its remedy is on, in processes that may crash."""
    return list(run_isolated(_attempt_named, jobs, workers, _SECONDS, str, RIGHT.__ne__))


def main() -> None:
    trt, names = load_tensorrt(), sys.argv[1:] or list(CATALOGUE)
    results = outcomes([(n, on) for n in names for on in (False, True)], os.cpu_count() or 1)
    print(describe(trt), "without a GPU" if unusable_gpu(trt) else f"on {cuda.device_name()}")
    for name, off, on in zip(names, results[::2], results[1::2], strict=True):
        print(f"{name}: {off} without the remedy, {on} with it")


if __name__ == "__main__":
    main()
