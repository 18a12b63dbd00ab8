"""What the `bench` command measures."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2trt_layers.accuracy.inputs.seeded import draw_inputs
from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.errors import EngineError, Error, UsageError
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.runtime.bundle_runner import BundleRunner, each_engine, open_runner
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.node_times import time_nodes
from onnx2trt_layers.runtime.profiles import Shapes
from onnx2trt_layers.runtime.runner import Runner, unusable_gpu
from onnx2trt_layers.runtime.timing import Latency, measure, total
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import describe

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    device: str
    tensorrt: str
    shapes: dict[str, tuple[int, ...]]
    latency: Latency
    #: Milliseconds by node, slowest first; by kernel where the plan does not know its nodes.
    nodes: dict[str, float]
    parser: Latency | None = None
    #: Why there is no engine of the parser's, if one was asked for.
    parser_error: str | None = None


def bench_model(job: Job, repeats: int, *, with_parser: bool) -> Benchmark:
    """Times the model at its first sample, or else at the shapes that the engine is tuned for."""
    _require_gpu(job.target.trt)
    lowered, plan = steps.build(replace(job, options=job.options.with_builder(detailed=True)))
    feeds = job.samples[0] if job.samples else dict(draw_inputs(lowered, lowered.ends[1], seed=0))
    runners, refusal = [open_runner(job.target.trt, plan)], None
    if with_parser:
        _log.info("Building the parser's engine")
        try:
            source = job.model.proto if job.model.original else job.model.path or job.model.proto
            peer = Runner(
                job.target.trt, build_with_parser(job.target.trt, source, lowered.profile)
            )
            peer.run(feeds, cuda_graph=True)
            runners.append(peer)
        except Error as error:
            refusal = str(error)
    return replace(_timed(job.target.trt, runners, feeds, repeats), parser_error=refusal)


def bench_engine(engine: Engine, shapes: Shapes, repeats: int) -> Benchmark:
    """Without its model, floats are noise and integers are 0, which is a valid index."""
    _require_gpu(engine._trt)
    runner, random, feeds = engine._runner, np.random.default_rng(0), {}
    for name in shapes.keys() - runner.profile.shapes.keys():
        raise UsageError(f"A shape is given for '{name}', but the engine has no such input.")
    for port in runner.signature.inputs:
        shape = shapes.get(port.name, runner.profile.shapes[port.name].opt)
        if min(shape, default=0) < 0:
            raise UsageError(f"The shape of '{port.name}' has a negative size.")
        array = random.standard_normal(shape) * dtypes.is_float(port.dtype)
        if port.name in runner.profile.values:
            array = np.reshape(runner.profile.values[port.name].opt, shape)
        feeds[port.name] = dtypes.convert(np.asarray(array), port.dtype)
    return _timed(engine._trt, [runner], feeds, repeats)


def _require_gpu(trt: Any) -> None:
    if reason := unusable_gpu(trt):
        raise EngineError(f"Timing an engine needs a GPU, and {reason}.")


def _timed(
    trt: Any, runners: Sequence[Runner | BundleRunner], feeds: Mapping[str, Array], repeats: int
) -> Benchmark:
    """A bundle's time is the sum of its engines', without the steps on the host between them."""
    _log.info("Timing")
    stages = each_engine(runners[0], feeds)
    timed = [*stages, *(pair for peer in runners[1:] for pair in each_engine(peer, feeds))]
    latencies = measure([runner for runner, _ in timed], [fed for _, fed in timed], repeats)
    ours, theirs = total(latencies[: len(stages)]), latencies[len(stages) :]
    nodes: Counter[str] = Counter()
    for runner, fed in stages:
        nodes.update(time_nodes(trt, runner, fed))
    shapes = {name: array.shape for name, array in feeds.items()}
    return Benchmark(
        cuda.device_name(),
        describe(trt),
        shapes,
        ours,
        dict(nodes.most_common()),
        next(iter(theirs), None),
    )
