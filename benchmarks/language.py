"""Time narrow weights and attention beside their peers: python -m benchmarks.language [PATTERN]

The peer of a product is NVIDIA's parser, and that of an attention is PyTorch's own kernel.
"""

import os
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnx2trt_layers as o2t
from benchmarks.gpu import require_gpu
from benchmarks.workers import GpuTurns, run_isolated
from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.network import Array
from onnx2trt_layers.runtime.profiles import Profile
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.timing import Launcher, in_turns
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import describe, load_tensorrt

_LAYERS, _HEADS, _KEY_HEADS, _HEAD_SIZE = 8, 32, 8, 64
_HALF, _MICROSOFT = np.float16, "com.microsoft"


class _Graph:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.feeds: dict[str, Array] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def input(self, name: str, *shape: int) -> str:
        self.feeds[name] = self.random.standard_normal(shape, np.float32).astype(_HALF)
        return name

    def op(self, op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"w{len(self._weights)}")
            if not isinstance(operand, str):
                self._weights.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        results = [f"t{len(self._nodes)}.{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(op, names, results, **attributes))
        return results if outputs > 1 else results[0]

    def model(self, *outputs: str, dynamic: bool = False) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                ["tokens", *x.shape[1:]] if dynamic else x.shape,
            )
            for name, x in self.feeds.items()
        ]
        results = [
            helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT16, None) for y in outputs
        ]
        graph = helper.make_graph(self._nodes, "timed", inputs, results, self._weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _product(g: _Graph, x: str, weights: str, inner: int, columns: int) -> Any:
    def scales(spread: float, *shape: int) -> Array:
        numbers = g.random.uniform(0.8, 1.2, shape) / spread / inner**0.5
        return np.asarray(numbers, _HALF)

    if weights.startswith("MatMulNBits"):
        blocks = inner // 128
        codes = g.random.integers(1, 16, (2, columns, blocks, 64), np.uint8)
        operands = [codes[0] | codes[1] << 4, scales(4.3, columns, blocks)]
        if weights.endswith("zero points"):
            zeros = g.random.integers(7, 10, (2, columns, blocks // 2), np.uint8)
            operands.append(zeros[0] | zeros[1] << 4)
        sizes = {"K": inner, "N": columns, "block_size": 128}
        return g.op("MatMulNBits", x, *operands, domain=_MICROSOFT, **sizes)
    if weights == "INT4":
        levels = g.random.integers(-7, 8, (inner, columns), np.int8).astype(ml_dtypes.int4)
        blocked = scales(4.3, inner // 32, columns)
        return g.op("MatMul", x, g.op("DequantizeLinear", levels, blocked, axis=0, block_size=32))
    levels = g.random.integers(-127, 128, (inner, columns), np.int8)
    if weights == "FP16":
        return g.op("MatMul", x, (levels * np.float32(1 / 73 / inner**0.5)).astype(_HALF))
    dtype = ml_dtypes.float8_e4m3fn if weights.startswith("FP8") else np.int8
    if weights.endswith("Q/DQ"):
        parameters = _HALF(0.03), np.zeros((), dtype)
        x = g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters), *parameters)
    return g.op("MatMul", x, g.op("DequantizeLinear", levels.astype(dtype), scales(73, columns)))


def _products(weights: str, tokens: int, dynamic: bool) -> tuple[onnx.ModelProto, dict[str, Array]]:
    g = _Graph()
    x = g.input("x", tokens, 2048)
    for sides in [(2048, 8192), (8192, 2048)] * (_LAYERS // 2):
        x = _product(g, x, weights, *sides)
    return g.model(x, dynamic=dynamic), g.feeds


def _attentions(tokens: int, past: int, spare: int) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The cache has `spare` positions after its `past` ones."""
    g, caches = _Graph(), []
    x = g.input("query", 1, tokens, _HEADS * _HEAD_SIZE)
    g.feeds["last"] = np.array([past + tokens - 1], np.int32)
    for layer in range(_LAYERS):
        new = (g.input(f"{kind}{layer}", 1, tokens, _KEY_HEADS * _HEAD_SIZE) for kind in "kv")
        shape = (1, _KEY_HEADS, past + spare, _HEAD_SIZE)
        old = (g.input(f"past_{kind}{layer}", *shape) if past else "" for kind in "kv")
        lengths = "last", np.int32(past + tokens)
        heads = {"num_heads": _HEADS, "kv_num_heads": _KEY_HEADS, "domain": _MICROSOFT}
        x, *present = g.op("GroupQueryAttention", x, *new, *old, *lengths, outputs=3, **heads)
        caches += present
    return g.model(x, *caches), g.feeds


def _pytorch(tokens: int, keys: int) -> Callable[[], float]:
    import torch

    query, *cache = (
        torch.randn(1, heads, length, _HEAD_SIZE, dtype=torch.float16, device="cuda")
        for heads, length in [(_HEADS, tokens), *[(_KEY_HEADS, keys)] * 2 * _LAYERS]
    )
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    attend = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)

    def run(x: Any) -> None:
        for key, value in zip(cache[::2], cache[1::2], strict=True):
            x = attend(x, key, value, is_causal=tokens > 1)

    with torch.cuda.stream(stream):
        run(query)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            run(query)

    def time(held: Any = (query, cache)) -> float:
        with torch.cuda.stream(stream):
            graph.replay()
            return cuda.elapsed(graph.replay, stream.cuda_stream)

    return time


class Case(NamedTuple):
    title: str
    tokens: int
    #: For an attention, the positions that are cached, and those that are free.
    cache: tuple[int, int] | None = None
    #: 0 for fixed shapes, 1 for a range, and 2 for that and a profile for single tokens.
    profiles: int = 0


CASES = [
    *(Case(weights, tokens) for weights in ("FP16", "INT4") for tokens in (1, 512)),
    *(Case("INT4", tokens, profiles=2) for tokens in (1, 512, 2048)),
    Case("INT4", 512, profiles=1),
    *(Case(f"MatMulNBits{more}", n) for more in ("", " with zero points") for n in (1, 512)),
    *(Case(weights, tokens) for weights in ("INT8", "FP8") for tokens in (1, 512)),
    *(Case(weights, tokens) for weights in ("INT8 Q/DQ", "FP8 Q/DQ") for tokens in (1, 4096)),
    Case("Attention, a copied cache of 4,096", 1, (4095, 0)),
    Case("Attention, a copied cache of 4,097", 1, (4096, 0)),
    Case("Attention, a cache of 4,096 in place", 1, (4095, 1)),
    Case("Attention, causal", 2048, (0, 0)),
]


def _time(job: tuple[Case, GpuTurns]) -> list[str]:
    (case, turns), trt = job, load_tensorrt()
    options: dict[str, Any] = {}
    if case.cache is None:
        model, feeds = _products(case.title, case.tokens, case.profiles > 0)
    else:
        model, feeds = _attentions(case.tokens, *case.cache)
        options["cache_length"] = sum(case.cache) if case.cache[1] else None
    if case.profiles:
        ranges = [
            {"opt_shapes": {"tokens": max(case.tokens, 512)}},
            {"shapes": {"tokens": 1}},
        ]
        options |= {"profiles": ranges[: case.profiles], "static_profile": False}
    plans = [o2t.convert(model, verify=False, **options).plan]
    if case.cache is None:  # The parser refuses MatMulNBits, so it gets DequantizeLinear.
        weights = "INT4" if case.title.startswith("MatMulNBits") else case.title
        plans.append(build_with_parser(trt, _products(weights, case.tokens, False)[0], Profile({})))
    runners = [Runner(trt, plan) for plan in plans]
    with turns.untimed():
        ours, *_ = (runner.run(feeds, cuda_graph=True) for runner in runners)
        if not all(np.isfinite(output).all() for output in ours.values()):
            return ["our outputs are not finite"]
        peers = [] if case.cache is None else [_pytorch(case.tokens, case.cache[0] + case.tokens)]
    with turns.timed():
        clocks = [*(Launcher(runner, feeds).time for runner in runners), *peers]
        times = map(statistics.median, in_turns(clocks))
    return [*(f"{ms:.3f}" for ms in times), ", ".join(f"{len(plan) / 1e6:.0f}" for plan in plans)]


def main(only: str = "") -> None:
    require_gpu()
    cases = [case for case in CASES if re.search(only, case.title)]
    print(f"{describe(load_tensorrt())} on {cuda.device_name()}, in milliseconds\n")
    print("| Work | Tokens | Ours | Peer | Plans, in MB |\n" + "|---" * 5 + "|")
    with GpuTurns() as turns:
        jobs, workers = [(case, turns) for case in cases], os.cpu_count() or 1
        rows = run_isolated(_time, jobs, workers, 300, lambda cause: [cause], lambda row: True)
        for case, row in zip(cases, rows, strict=True):
            title = case.title + ("", ", dynamic", ", two profiles")[case.profiles]
            print(f"| {' | '.join([title, str(case.tokens), *row])} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
