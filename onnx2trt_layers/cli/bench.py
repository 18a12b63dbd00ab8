"""The `bench` command."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.flag_groups import with_groups
from onnx2trt_layers.cli.outcome import print_json, printing, reporting_errors, showing_progress
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import ENGINE_SUFFIXES
from onnx2trt_layers.text import printable

if TYPE_CHECKING:
    from onnx2trt_layers.bench.runs import Benchmark


@with_groups
def bench(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An ONNX model, or a .engine file.")],
    *,
    flags: options.ModelFlags,
    inputs: options.Inputs = None,
    parser: Annotated[
        bool, typer.Option("--parser", help="Time NVIDIA's parser's engine too.")
    ] = False,
    repeats: Annotated[int, typer.Option(min=2, help="How many timings to take.")] = 30,
    top: Annotated[int, typer.Option(min=0, help="How many of the slowest nodes to list.")] = 10,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Measure an engine's latency on the GPU, and the time of each node."""
    from onnx2trt_layers.bench.runs import bench_engine, bench_model
    from onnx2trt_layers.pipeline import steps
    from onnx2trt_layers.runtime.engine import load_engine
    from onnx2trt_layers.target import cuda

    with reporting_errors(as_json), showing_progress(flags.verbose):
        cuda.select_device(device)
        chosen = flags.options(options.CheckFlags(inputs))
        if file.suffix not in ENGINE_SUFFIXES:
            result = bench_model(steps.load(file, chosen), repeats, with_parser=parser)
        elif parser or inputs or replace(flags, shapes=None).changes_the_network:
            raise UsageError(
                "An engine takes only --shapes and --tensorrt. Give the model instead."
            )
        else:
            engine = load_engine(file, tensorrt=flags.tensorrt)
            result = bench_engine(engine, chosen.profiles[0].opt, repeats)
    if as_json:
        print_json(0, **asdict(result))
    else:
        with printing():
            typer.echo(printable("\n".join(_lines(result, top))))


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
        yield result.parser_error
    if slowest := list(result.nodes.items())[:top]:
        yield "\nThe slowest parts, timed one by one (the nodes of a fused kernel share its time):"
        yield from table([[f"{ms:.4f} ms", name] for name, ms in slowest])
