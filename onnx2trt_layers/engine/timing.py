"""Measures an engine's latency on the GPU."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from onnx2trt_layers.engine.runner import Runner
from onnx2trt_layers.engine.signature import Feeds

#: One timed launch holds enough runs to last this long, which hides the launch's own cost.
_LAUNCH_MS = 1.0
_MAX_RUNS_PER_LAUNCH = 50
_WARM_UP_LAUNCHES = 5


@dataclass(frozen=True)
class Latency:
    """Milliseconds for one run, with inputs and outputs on the GPU."""

    median: float
    p10: float
    p90: float
    #: Whether the runs were replays of a CUDA graph; some engines cannot be captured.
    graph: bool


def measure(runners: Sequence[Runner], feeds: Sequence[Feeds], repeats: int = 30) -> list[Latency]:
    """Times engines in turns, so that a change of clock speed meets all of them alike."""
    with ExitStack() as stack:
        launches = [
            stack.enter_context(_launcher(*pair)) for pair in zip(runners, feeds, strict=True)
        ]
        rounds = [[launch() for launch, _ in launches] for _ in range(_WARM_UP_LAUNCHES + repeats)]
    latencies = []
    for times, (_, graph) in zip(
        zip(*rounds[_WARM_UP_LAUNCHES:], strict=True), launches, strict=True
    ):
        deciles = statistics.quantiles(times, n=10, method="inclusive")
        latencies.append(Latency(deciles[4], deciles[0], deciles[8], graph))
    return latencies


@contextmanager
def _launcher(runner: Runner, feeds: Feeds) -> Iterator[tuple[Callable[[], float], bool]]:
    runner.run(feeds)  # Binds the buffers, and compiles the kernels for this shape.
    context = runner.context
    stream = context.stream
    count = max(1, min(int(_LAUNCH_MS / stream.time(context.enqueue)), _MAX_RUNS_PER_LAUNCH))

    def enqueue() -> None:
        for _ in range(count):
            context.enqueue()

    graph = stream.capture(enqueue) if context.capturable else None
    launch = enqueue if graph is None else lambda: graph.launch(stream.handle)
    yield lambda: stream.time(launch) / count, graph is not None
