"""The `bench` command."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from onnx2trt_layers.cli.flags import LOWERING, Flags
from onnx2trt_layers.cli.outcome import Outcome
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import is_engine

if TYPE_CHECKING:
    from onnx2trt_layers.bench.runs import Benchmark


def bench(flags: Flags) -> Outcome:
    """Measure an engine's latency on the GPU, and the time of each node.

    FILE is an ONNX model, or an engine.
    """
    from onnx2trt_layers.bench.runs import bench_engine, bench_model
    from onnx2trt_layers.pipeline import steps
    from onnx2trt_layers.runtime.engine import load_engine

    options = flags.options()
    if not is_engine(flags.model):
        job = steps.load(flags.model, options)
        result = bench_model(job, flags.repeats, with_parser=flags.parser)
    elif flags.gives_any(LOWERING - {"shapes"} | {"parser", "inputs"}):
        raise UsageError("An engine takes only --shapes and --tensorrt. Give the model instead.")
    else:
        engine = load_engine(flags.model, tensorrt=flags.tensorrt)
        result = bench_engine(engine, options.profiles[0].opt, flags.repeats)
    return asdict(result), _lines(result, flags.top)


def _lines(result: "Benchmark", top: int) -> Iterator[str]:
    from onnx2trt_layers.cli.rendering import table
    from onnx2trt_layers.runtime.profiles import spell

    shapes = ",".join(f"{name}:{spell(shape)}" for name, shape in result.shapes.items())
    yield f"{result.device}, {result.tensorrt}, {shapes}"
    rows = [["engine", "median ms", "p10", "p90", ""]]
    for name, latency in (("ours", result.latency), ("parser", result.parser)):
        if latency is not None:
            times = (f"{ms:.4f}" for ms in (latency.median, latency.p10, latency.p90))
            rows.append([name, *times, "CUDA graph" if latency.graph else "plain launches"])
    yield from table(rows)
    if result.parser is not None:
        gain = result.parser.median / result.latency.median
        yield f"Ours runs at {gain:.2f} times the parser's speed."
    if result.parser_error is not None:
        yield from result.parser_error.splitlines()
    if slowest := list(result.nodes.items())[:top]:
        yield ""
        yield "The slowest parts, timed one by one (the nodes of a fused kernel share its time):"
        yield from table([[f"{ms:.4f} ms", name] for name, ms in slowest])
