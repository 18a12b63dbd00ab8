"""Measure what the runner adds to a call, and its GPU memory over 10,000 calls. Needs PyTorch."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import onnx
import torch

import onnx2trt_layers
from benchmarks.gpu import require_gpu
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.target import cuda

_CALLS, _ROUNDS = 200, 50
_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[N,8] x) => (float[N,8] y) {y = Relu(x)}'


def _microseconds(call: Callable[[], object]) -> float:
    rounds = []
    for _ in range(_ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        rounds.append((time.perf_counter() - start) / _CALLS * 1e6)
    return statistics.median(rounds)


def main() -> None:
    require_gpu()
    engine = onnx2trt_layers.convert(onnx.parser.parse_model(_MODEL))
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        feeds = {"x": torch.ones(4, 8, device="cuda")}
        run = partial(engine.run, feeds, stream=stream.cuda_stream)
        run()
        assert isinstance(engine._runner, Runner)
        execution = engine._runner.thread.latest[False].execution
        bare = _microseconds(partial(execution.execute_async_v3, stream.cuda_stream))
        print(f"{cuda.device_name()}; microseconds a call\nTensorRT's own enqueue: {bare:.1f}")
        print(f"run on the caller's stream: {_microseconds(run):.1f}")
        print(f"the same with cuda_graph: {_microseconds(partial(run, cuda_graph=True)):.1f}")
    print(f"run and wait: {_microseconds(partial(engine.run, feeds)):.1f}")
    batches = [torch.ones(size, 8, device="cuda") for size in range(1, 17)]
    free = []
    for _ in range(2):  # The first 10,000 calls meet every shape.
        for call in range(10_000):
            engine.run([batches[call // 10 % 16]])
        free.append(torch.cuda.mem_get_info()[0])
    print(f"GPU memory taken by a further 10,000 calls: {free[0] - free[1]} bytes")


if __name__ == "__main__":
    main()
