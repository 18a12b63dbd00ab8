"""Time ConvTranspose over a sweep of shapes: both of our lowerings, our choice, and the parser."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.workers import GpuTurns, run_isolated
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.layers.nn.deconvolution_rule import DECONVOLUTION
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.timing import measure
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import load_tensorrt


class Case(NamedTuple):
    shape: tuple[int, ...]
    maps: int
    kernel: int
    stride: int
    groups: int = 1
    dtype: str = "float16"

    def model(self) -> onnx.ModelProto:
        random, rank = np.random.default_rng(0), len(self.shape) - 2
        kernel = random.standard_normal(
            (self.shape[1], self.maps // self.groups, *[self.kernel] * rank)
        )
        weights = {"w": kernel / 16, "b": random.standard_normal(self.maps)}
        crop = (self.kernel - self.stride + 1) // 2
        attributes: dict[str, Any] = {
            "strides": [self.stride] * rank,
            "pads": [crop] * 2 * rank,
            "output_padding": [(self.kernel - self.stride) % 2 * (self.stride > 1)] * rank,
        }
        node = helper.make_node(
            "ConvTranspose", ["x", *weights], ["y"], group=self.groups, **attributes
        )
        code = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        ends = [
            [helper.make_tensor_value_info(n, code, s)] for n, s in (("x", self.shape), ("y", None))
        ]
        stored = [
            numpy_helper.from_array(w.astype(self.dtype), name) for name, w in weights.items()
        ]
        graph = helper.make_graph([node], "sweep", ends[0], ends[1], stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


_SHAPES = [
    *(Case((8, 64, 256, 256), 3, k, s) for k, s in [(4, 2), (2, 2), (3, 2), (3, 1)]),
    Case((4, 56, 180, 320), 1, 9, 3),
    Case((4, 24, 320, 320), 1, 2, 2),
    Case((4, 24, 160, 160), 24, 2, 2),
    Case((64, 64, 32, 32), 3, 4, 2),
    *(Case((8, 64, 128, 128), maps, k, 2) for maps in (8, 16, 32, 64) for k in (2, 3, 4)),
    *(Case((8, 64, 128, 128), 64, k, s, 64) for k, s in [(4, 2), (2, 2), (3, 2), (8, 4)]),
    Case((8, 64, 64, 64), 64, 4, 2, 4),
    *(Case((8, 256, 64, 64), 128, k, s) for k, s in [(2, 2), (3, 2), (4, 2), (3, 1)]),
    Case((32, 256, 32, 32), 128, 4, 2),
    Case((64, 512, 4, 4), 256, 4, 2),
    Case((1, 512, 16, 16), 256, 2, 2),
    Case((1, 21, 32, 32), 21, 16, 8),
    Case((1, 512, 256), 256, 16, 8),
    Case((1, 256, 2048), 128, 16, 8),
    Case((1, 128, 16384), 64, 4, 2),
    Case((1, 64, 32768), 32, 4, 2),
    Case((4, 512, 4000), 1, 16, 8),
    Case((2, 64, 32, 32, 32), 32, 2, 2),
    Case((2, 64, 16, 16, 16), 64, 4, 2),
    Case((2, 32, 32, 32, 32), 1, 4, 2),
]
CASES = [case._replace(dtype=dtype) for dtype in ("float16", "float32") for case in _SHAPES]


_COLUMNS = ("parser", "auto", "layer", "convolution")


def _time(job: tuple[Case, GpuTurns]) -> dict[str, float]:
    case, turns = job
    trt, model = load_tensorrt(), case.model()
    feeds = {
        "x": np.random.default_rng(1).standard_normal(case.shape, np.float32).astype(case.dtype)
    }
    runners = {}
    for choice in _COLUMNS[1:]:
        lowered = lower(
            Target(trt), load_model(model), attempt=Attempt(Settings(forms={DECONVOLUTION: choice}))
        )
        runners[choice] = Runner(trt, lowered.build())
    runners["parser"] = Runner(trt, build_with_parser(trt, model, lowered.profile))
    expected = Reference(lowered.model).run(feeds)["y"].astype(np.float32)
    with turns.untimed():
        results = {name: runner.run(feeds, cuda_graph=True) for name, runner in runners.items()}
    for name, result in results.items():
        error = np.abs(result["y"] - expected).max()
        if not error < 5e-3 * np.abs(expected).max():
            raise RuntimeError(f"{case}: the {name} engine is wrong by {error}")
    with turns.timed():
        times = measure(list(runners.values()), [feeds] * len(runners))
    return {name: latency.median for name, latency in zip(runners, times, strict=True)}


def sweep(workers: int) -> Iterator[str]:
    """The lines of a Markdown table, in milliseconds."""
    yield f"| Input | Maps | Kernel | Stride | Groups | Type | {' | '.join(_COLUMNS)} | Speed-up |"
    yield "|---" * 11 + "|"
    with GpuTurns() as turns:
        jobs = [(case, turns) for case in CASES]
        results = run_isolated(_time, jobs, workers, 300, lambda cause: {}, lambda times: False)
        for case, times in zip(CASES, results, strict=True):
            cells = [f"{times[name]:.4f}" if times else "failed" for name in _COLUMNS]
            gain = f"{times['parser'] / times['auto']:.2f}" if times else ""
            yield f"| {' | '.join([spell(case.shape), *map(str, case[1:]), *cells, gain])} |"


if __name__ == "__main__":
    for line in sweep(os.cpu_count() or 1):
        print(line, flush=True)
