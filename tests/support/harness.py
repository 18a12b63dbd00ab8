"""The one way that converter tests compare a model with onnxruntime."""

import math
import os
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, seed
from hypothesis import settings as hypothesis_settings

from benchmarks.plain_comparison import differences, tolerance_for
from onnx2trt_layers import ConversionError
from onnx2trt_layers.accuracy.check import Check
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.compiler.lowered import lower, lower_and_build
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.errors import ConverterBug
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.bundle_runner import open_runner
from onnx2trt_layers.runtime.profiles import Profile, ShapeRequest
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import load_tensorrt

trt = load_tensorrt()
target = Target(trt)


_DRAWS_PER_SHARD = 10
#: A first run of an engine can hide a race between its kernels.
_RUNS = 4


def for_all(strategy, draws):
    """Makes a seeded property test of a function of one draw, in shards that run in parallel.

    The environment variable TEST_SEED picks other draws.
    """

    def decorate(body):
        @pytest.mark.parametrize("shard", range(math.ceil(draws / _DRAWS_PER_SHARD)))
        def test(shard):
            @seed(shard + 1000 * int(os.environ.get("TEST_SEED", "0")))
            @hypothesis_settings(
                max_examples=_DRAWS_PER_SHARD + 1,
                deadline=None,
                database=None,
                suppress_health_check=list(HealthCheck),
                phases=["generate"],  # Shrinking would build hundreds of engines.
            )
            @given(strategy)
            def run(case):
                drawn.append(case)

            drawn = []
            run()
            # The first draw is always the simplest one, so only the first shard keeps it.
            for case in drawn[min(shard, 1) :]:
                try:
                    body(case)
                except BaseException as error:
                    error.add_note(f"For the draw: {_describe(case)}")
                    raise

        return test

    return decorate


def _describe(case):
    if isinstance(case, tuple) and isinstance(case[0], onnx.ModelProto):
        shapes = [{name: array.shape for name, array in feed.items()} for feed in case[1]]
        lines = onnx.printer.to_text(case[0]).splitlines()
        return "\n".join([*(line[:400] for line in lines), f"fed with {shapes}"])
    return repr(case)[:2000]


def lower_for(model, feeds, settings=None, staged=False, target=target, skip=(), **options):
    """The model as a network whose shape ranges span the feeds, and no more."""
    loaded = load_model(model, skip=skip)
    shapes = {name: [feed[name].shape for feed in feeds] for name in feeds[0]}
    low, high = (
        {n: tuple(map(f, zip(*s, strict=True))) for n, s in shapes.items()} for f in (min, max)
    )
    lowering = lower_in_stages if staged else lower
    attempt = _as_attempt(settings)
    return lowering(target, loaded, ShapeRequest(low, {}, high), feeds, attempt, **options)


def _as_attempt(settings):
    return settings if isinstance(settings, Attempt) else Attempt(settings or Settings())


def check(
    model,
    feeds,
    *,
    exact=False,
    tolerance=0,
    depth=1,
    expected=None,
    build=True,
    settings=None,
    **options,
):
    """Replays the model, builds its engine, and runs that if there is a GPU.

    Names, types, shapes and values must be onnxruntime's, or those of `expected`: a list of
    output lists, one for each feed. `exact` asks for the same bits, `tolerance` raises that of
    `plain_comparison.py`, and `staged` allows more than one engine. On a GPU, the errors of `depth`
    products in a row add up. Gives the `Lowered` model.
    """
    lower_with, settings = partial(lower_for, model, feeds, **options), _as_attempt(settings)
    on_gpu = unusable_gpu(trt) is None
    lowered, plan = (
        lower_and_build(lower_with, settings) if build or on_gpu else (lower_with(settings), None)
    )
    names = [output.name for output in model.graph.output]
    reference = None if expected else Reference(lowered.model)
    if build and not on_gpu:
        build_for_empty_tensors(lowered)
    runner = open_runner(trt, plan) if on_gpu else None
    for index, feed in enumerate(feeds):
        right = (
            dict(zip(names, map(np.asarray, expected[index]), strict=True))
            if expected
            else reference.run(feed)
        )
        runs = [runner.run(feed) for _ in range(_RUNS)] if runner else []
        for stage, outputs in [("replay", lowered.replay(feed)), *(("engine", x) for x in runs)]:
            usual = tolerance_for(lowered.narrow_type, on_gpu=stage == "engine")
            usual *= depth if stage == "engine" else 1
            found = differences(outputs, right, 0 if exact else max(usual, tolerance))
            assert not found, f"{stage}, feed {index}: {found}"
    return lowered


def check_with_ties(model, feeds, **options):
    """For a quantized model, where a tie moves a result by a step: the rules must explain each."""
    lowered = check(model, feeds, tolerance=0.1, **options)
    report = checked(lowered, feeds, None if unusable_gpu(trt) else lowered.build())
    assert report.passed, report.explain()
    return lowered


def checked(lowered, feeds=(), plan=None, **limits):
    """Gives the report of the accuracy check itself, for the tests that are about it."""
    skipped = "no engine was given" if plan is None else unusable_gpu(trt)
    return Check(lowered, feeds, Tolerance(**limits), skipped).run(lowered, plan)


def build_for_empty_tensors(lowered):
    """TensorRT checks shapes at a profile's opt when it builds, and at others only when it runs."""
    for engine in getattr(lowered, "engines", {0: lowered}).values():
        ends = engine.profile.shapes, engine.profile.values
        may_be_empty = any(0 in r.min and r.min != r.opt for r in engine.profile.shapes.values())
        if engine is not lowered or may_be_empty:
            smallest = ({n: r._replace(opt=r.min) for n, r in side.items()} for side in ends)
            replace(engine, profiles=[Profile(*smallest)]).build()


def refusal(model, feeds=None, **options):
    """The message with which the model is refused."""
    with pytest.raises(ConversionError) as raised:
        lower_for(model, feeds, **options) if feeds else lower(target, load_model(model), **options)
    assert not isinstance(raised.value, ConverterBug), raised.value
    return str(raised.value)


def layers_of(lowered, kind):
    """The network's layers of one `trt.LayerType`, with their attributes readable."""
    return [step.layer for step in lowered.replayer.structure.steps if step.kind == kind]


def layer_kinds(lowered):
    """The kinds of the network's layers, in order, without its constants."""
    return [step.kind for step in lowered.replayer.structure.steps if step.kind != "CONSTANT"]


FLOATS = [dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16]
MOVABLE = [*FLOATS, dtypes.INT64, dtypes.INT32, dtypes.INT8, dtypes.UINT8, dtypes.BOOL]
