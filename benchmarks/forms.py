"""Time every form of some nodes, between convolutions: python -m benchmarks.forms [PATTERN]

The default rules come from such timings. To see where a rule should end, add a case.
"""

import math
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.workers import GpuTurns, run_isolated
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.timing import measure
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import load_tensorrt

#: The name of the node whose forms are timed.
_NODE = "node"


class _Chain:
    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.shape, self.dtype, self.channels = shape, dtype, shape[1]
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._random, self._last, self._rank = np.random.default_rng(0), "x", len(shape) - 2

    def add(self, op: str, *operands: Any, name: str = "", **attributes: Any) -> None:
        names = [self._last]
        for operand in operands:
            names.append("" if operand is None else f"w{len(self._weights)}")
            self._weights += [numpy_helper.from_array(operand, names[-1])] if names[-1] else []
        self._last = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, names, [self._last], name, **attributes))

    def noise(self, *shape: int) -> Any:
        values = self._random.standard_normal(shape, np.float32) / math.prod(shape[1:]) ** 0.5
        return values.astype(self.dtype)

    def conv(
        self, maps: int, taps: int = 1, op: str = "Conv", name: str = "", **given: int
    ) -> None:
        each = {"strides": 1, "dilations": 1, "pads": taps // 2 * given.get("dilations", 1)} | given
        groups = each.pop("group", 1)
        attributes: Any = {k: [n] * self._rank * (1 + (k == "pads")) for k, n in each.items()}
        sides = (maps, self.channels // groups) if op == "Conv" else (self.channels, maps)
        kernel, self.channels = self.noise(*sides, *[taps] * self._rank), maps
        self.add(op, kernel, self.noise(maps), name=name, group=groups, **attributes)

    def model(self) -> onnx.ModelProto:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        x = helper.make_tensor_value_info("x", code, self.shape)
        y = helper.make_tensor_value_info(self._last, code, None)
        graph = helper.make_graph(self._nodes, "chain", [x], [y], self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class Case(NamedTuple):
    title: str
    choice: str
    #: Of the node's input.
    shape: tuple[int, ...]
    #: For a convolution: its maps, its taps, and the attributes that are the same on each axis.
    maps: int = 0
    taps: int = 3
    attributes: dict[str, int] | None = None
    dtype: str = "float16"

    def chain(self) -> _Chain:
        """A convolution comes before, unless the node is a stem; and after, unless it is a head."""
        batch, channels, *sides = self.shape
        chain = _Chain((batch, min(channels, 8), *sides), self.dtype)
        if channels > 8:
            chain.conv(channels)
            chain.add("Relu")
        self._add_node(chain)
        if chain.channels > 8 and self.title != "scores":
            chain.add("Relu")
            chain.conv(8, 3 if self.choice in ("upsampling", "depth to space") else 1)
        return chain

    def _add_node(self, chain: _Chain) -> None:
        rank, attributes = len(self.shape) - 2, self.attributes or {}
        match self.choice:
            case "convolution":
                chain.conv(self.maps, self.taps, "Conv", _NODE, **attributes)
            case "deconvolution" | "depth to space":
                chain.conv(self.maps, self.taps, "ConvTranspose", _NODE, **attributes)
            case "upsampling":
                chain.add("Resize", None, np.array([1, 1, *[2] * rank], np.float32))
                chain.conv(self.maps, self.taps, "Conv", _NODE)
            case "padding":
                chain.add("InstanceNormalization", *(chain.noise(chain.channels) for _ in "ab"))
                chain.add("Pad", np.array([0, 0, *[1] * rank] * 2), name=_NODE, mode="reflect")
                chain.conv(self.maps, self.taps, pads=0)
            case "linear resize":
                scales = np.array([1, 1, *[8] * rank], np.float32)
                chain.add("Resize", None, scales, name=_NODE, mode="linear")
            case "spatial mean":
                chain.conv(chain.channels, 3, group=chain.channels)
                chain.add("GlobalAveragePool", name=_NODE)
            case _:
                chain.conv(chain.channels, 3)
                weights = (chain.noise(chain.channels) for _ in range(2))
                chain.add("InstanceNormalization", *weights, name=_NODE)


def _conv(title: str, shape: tuple[int, ...], maps: int, taps: int, **attributes: int) -> Case:
    return Case(title, "convolution", shape, maps, taps, attributes)


_CONVOLUTIONS = [
    _conv("7x7 stem, stride 2", (32, 3, 224, 224), 64, 7, strides=2),
    _conv("3x3 stem to 32 maps, stride 2", (8, 3, 224, 224), 32, 3, strides=2),
    _conv("7x7 stem", (2, 3, 512, 512), 64, 7),
    _conv("3-D stem, stride 2", (2, 3, 16, 112, 112), 64, 7, strides=2),
    _conv("1-D stem, stride 5", (2, 1, 160000), 512, 10, strides=5, pads=0),
    _conv("16x16 patches", (8, 3, 224, 224), 384, 16, strides=16, pads=0),
    _conv("32 groups", (32, 256, 28, 28), 256, 3, group=32),
    _conv("7x7 head to 3 maps", (2, 64, 512, 512), 3, 7),
    _conv("3x3 head to 3 maps", (1, 128, 512, 512), 3, 3),
    _conv("3-D, 32 maps", (1, 32, 96, 96, 96), 32, 3),
    _conv("58 channels", (8, 58, 56, 56), 58, 3),
    _conv("dilation 24", (2, 1024, 64, 64), 256, 3, dilations=24),
    _conv("128 taps in 16 groups", (2, 768, 499), 768, 128, group=16),
    _conv("7x7 depthwise", (32, 384, 14, 14), 384, 7, group=384),
    _conv("13x13 depthwise", (8, 128, 56, 56), 128, 13, group=128),
    Case("upsampling, 3x3", "upsampling", (4, 64, 128, 128), 32),
    Case("ConvTranspose to 3 maps, stride 1", "deconvolution", (8, 64, 256, 256), 3),
    Case("ConvTranspose, stride 2", "depth to space", (8, 64, 128, 128), 64, 2, {"strides": 2}),
]
CASES = [
    *_CONVOLUTIONS,
    Case("reflect Pad, 3x3", "padding", (2, 256, 128, 128), 256),
    Case("scores", "linear resize", (2, 21, 64, 64)),
    Case("global average", "spatial mean", (32, 144, 56, 56)),
    Case("3-D InstanceNormalization", "normalization groups", (1, 32, 96, 96, 96)),
    *(case._replace(dtype="float32") for case in _CONVOLUTIONS),
]


def _time(job: tuple[Case, GpuTurns]) -> list[str]:
    case, turns = job
    trt, chain, place = load_tensorrt(), case.chain(), (case.choice, _NODE)
    model, target = load_model(chain.model()), Target(trt)
    default = lower(target, model)
    rule = next(pick.form for pick in default.picks if (pick.choice, pick.node) == place)
    feeds = {"x": np.random.default_rng(1).standard_normal(chain.shape, "f4").astype(case.dtype)}
    runners, outputs = {}, list[Any]()
    for form in default.tunable[place]:
        plan = lower(target, model, attempt=Attempt(node_forms={place: form})).build()
        runners[form] = Runner(trt, plan)
        with turns.untimed():
            outputs += runners[form].run(feeds, cuda_graph=True).values()
    first = outputs[0].astype(np.float32)
    if not all(np.linalg.norm(each - first) < 0.01 * np.linalg.norm(first) for each in outputs):
        return ["the forms differ in their values"]
    with turns.timed():
        latencies = measure(list(runners.values()), [feeds] * len(runners))
    times = {form: latency.median for form, latency in zip(runners, latencies, strict=True)}
    best = min(times, key=times.__getitem__)
    return [f"{times['layer']:.3f}", *(f"{times[form]:.3f}, {form}" for form in (rule, best))]


def sweep(workers: int, only: str = "") -> Iterator[str]:
    """The lines of a Markdown table, in milliseconds."""
    cases = [case for case in CASES if re.search(only, case.title)]
    yield "| Node | Input | Type | Layer | The rule's form | The fastest |"
    yield "|---" * 6 + "|"
    with GpuTurns() as turns:
        jobs = [(case, turns) for case in cases]
        rows = run_isolated(_time, jobs, workers, 300, lambda cause: [cause], lambda row: False)
        for case, row in zip(cases, rows, strict=True):
            yield f"| {' | '.join([case.title, spell(case.shape), case.dtype, *row])} |"


if __name__ == "__main__":
    for line in sweep(os.cpu_count() or 1, *sys.argv[1:]):
        print(line, flush=True)
