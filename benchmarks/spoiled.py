"""Spoils the outputs of right engines, and counts what the check catches.

    python -m benchmarks.spoiled [SEEDS]

Without a GPU it spoils the simulation's outputs. A case counts if some element leaves all that
onnxruntime gives for it when the inputs move by a few roundings; others are drawn again.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import product

import numpy as np

from benchmarks.faults import make_case
from benchmarks.workers import run_isolated
from onnx2trt_layers.accuracy.hearing import Hearing
from onnx2trt_layers.accuracy.inputs.sample_set import SampleSet
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.subjects import Built, Replayed, Run
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.faults.entry import Reproducer

Arrays = Mapping[str, Array]
Random = np.random.Generator
CAUGHT = "caught"
#: By precision, how far the inputs move to tell what is beyond rounding.
_SHAKE = {None: 2e-3, "fp16": 4e-3}


def _head(nodes: str, constants: str = "", outputs: str = "y") -> Reproducer:
    """`nodes` read `s`, the scores [1, 8, 32, 32] of a small network."""
    stored = f"<{constants}>" if constants else ""
    trunk = "a = Conv<pads = [1, 1, 1, 1]>(x, v) r = Relu(a) s = Conv(r, w)"
    graph = f"(float[1, 3, 32, 32] x) => ({outputs}) {stored} {{ {trunk} {nodes} }}"
    return Reproducer(graph, {"v": (16, 3, 3, 3), "w": (8, 16, 1, 1)})


_ROWS = "int64[2] rows = {8, 1024}"
_LEVELS = "float step = {0.05}, uint8 zero = {128}"
_BOXES = """b = Reshape(s, rows) c, t, u = Split<axis = 0>(b, parts) p = Sigmoid(c) q = Transpose(p)
    placed = Mul(q, sides) boxes = Unsqueeze(placed, first) e = Sigmoid(t)
    scores = Unsqueeze(e, first)"""
_BOX_CONSTANTS = f"""{_ROWS}, int64[3] parts = {{4, 1, 3}}, int64[1] first = {{0}},
    float[4] sides = {{600, 600, 60, 60}}"""
MODELS = {
    "floats": _head("y = Identity(s)"),
    "probabilities": _head("k = Mul(s, gain) y = Softmax<axis = 1>(k)", "float gain = {6}"),
    "boxes beside scores": _head(
        "p = Sigmoid(s) y = Mul(p, sides)", "float[8, 1, 1] sides = {600, 600, 90, 90, 1, 1, 1, 1}"
    ),
    "labels": _head("y = ArgMax<axis = 1, keepdims = 0>(s)"),
    "a mask": _head("y = Greater(s, level)", "float level = {0.2}"),
    "masked floats": _head(
        "m = Greater(s, level) y = Where(m, s, level2)", "float level = {0.2}, float level2 = {-3}"
    ),
    "indices": _head("b = Reshape(s, rows) z, y = TopK(b, k)", f"{_ROWS}, int64[1] k = {{40}}"),
    "gathered rows": _head(
        """b = Reshape(s, rows) m = ReduceMax<keepdims = 0>(b, first) z, i = TopK(m, k)
        t = Transpose(b) y = Gather(t, i)""",
        f"{_ROWS}, int64[1] k = {{40}}, int64[1] first = {{0}}",
    ),
    "rounded values": _head("k = Mul(s, gain) y = Round(k)", "float gain = {10}"),
    "quantized values": _head("y = QuantizeLinear(s, step, zero)", _LEVELS),
    "dequantized values": _head(
        "q = QuantizeLinear(s, step, zero) y = DequantizeLinear(q, step, zero)", _LEVELS
    ),
    "after a quantization": _head(
        "q = QuantizeLinear(s, step, zero) d = DequantizeLinear(q, step, zero) y = Tanh(d)", _LEVELS
    ),
    "detections": _head(
        f"""{_BOXES} kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, iou)
        i = Gather<axis = 1>(kept, two) y = Gather(placed, i)""",
        f"{_BOX_CONSTANTS}, int64[1] most = {{30}}, float[1] iou = {{0.5}}, int64 two = {{2}}",
    ),
}


def _other_values(right: Array, random: Random) -> Array:
    """For each element, a wrong one: near it, far from it, or that of another element."""
    if right.dtype == bool:
        return ~right
    signs = random.choice([-1, 1], right.shape)
    if right.dtype.kind == "f":
        near = right * (1 + signs * random.uniform(0.02, 0.3))
    else:
        near = right.astype(np.int64) + signs
    choices = near, np.full(right.shape, -999999), random.permutation(right.ravel())
    return (
        np.asarray(choices[random.choice(3, p=[0.5, 0.1, 0.4])])
        .reshape(right.shape)
        .astype(right.dtype)
    )


def _in_box(lengths: Callable[[int, int], int]) -> Callable[[Array, Random], Array]:
    """`lengths` takes an axis's distance from the last, and its size."""

    def spoil(right: Array, random: Random) -> Array:
        sizes = [min(lengths(right.ndim - 1 - i, n), n) for i, n in enumerate(right.shape)]
        starts = [random.integers(n - size + 1) for n, size in zip(right.shape, sizes, strict=True)]
        box, spoiled = (
            tuple(slice(a, a + n) for a, n in zip(starts, sizes, strict=True)),
            right.copy(),
        )
        spoiled[box] = _other_values(right, random)[box]
        return spoiled

    return spoil


def _swapped(right: Array, random: Random) -> Array:
    spoiled, places = right.copy(), random.choice(right.size, 2, replace=False)
    spoiled.flat[places] = right.flat[places[::-1]]
    return spoiled


def _zeroed(right: Array, random: Random) -> Array:
    spoiled, count = right.copy(), random.choice([1, 16, right.size])
    start = random.integers(right.size - count + 1)
    spoiled.flat[start : start + count] = 0
    return spoiled


SPOILS = {
    "one element": _in_box(lambda depth, size: 1),
    "a row": _in_box(lambda depth, size: 1 if depth else size),
    "a patch": _in_box(lambda depth, size: 3 if depth < 2 else 1),
    "a swap of two": _swapped,
    "zeros": _zeroed,
}


class _Spoiled(Replayed):
    """A right network or engine whose output `y` is replaced."""

    def __init__(self, right: Replayed) -> None:
        self.lowered, self.stage, self.is_stored = right.lowered, right.stage, True
        self.y, self._right = np.zeros(0), right

    def runs(self, feeds: Arrays) -> list[Run]:
        run = self._right.runs(feeds)[0]
        return [Run({**run.tensors, "y": self.y}, run.show)]


def _is_beyond_rounding(spoiled: Array, right: Array, shaken: list[Array]) -> bool:
    changed = spoiled != right
    values = np.array([right, *(x for x in shaken if x.shape == right.shape)], np.float64)
    low, high = values.min(0), values.max(0)
    if right.dtype.kind == "f":
        room = 2 * (high - low) * (high - low < np.abs(right) / 2) + 4e-3 * np.abs(right) + 1e-6
        return bool((changed & ((spoiled < low - room) | (spoiled > high + room))).any())
    return bool((changed & (values != spoiled).all(0)).any())


def outcomes(model: str, precision: str | None, seeds: int) -> Iterator[tuple[str, str]]:
    """Gives each way to spoil, with "caught" or what the check said. The first is no spoil."""
    proto, feeds = make_case(MODELS[model])
    job = steps.load(proto, Options(settings=Settings(precision), inputs=feeds[:1]))
    lowered, reference = steps.lower(job), Reference(job.model)
    right = Replayed(lowered) if unusable_gpu(job.target.trt) else Built(lowered, lowered.build())
    samples, subject = SampleSet(lowered, reference, job.samples), _Spoiled(right)
    sample, random = samples.samples[0], np.random.default_rng(0)
    x, y = sample.feeds["x"], right.runs(sample.feeds)[0].tensors["y"]
    moved = (x + random.normal(0, _SHAKE[precision], x.shape).astype(x.dtype) for _ in range(64))
    shaken = [reference.run({"x": each})["y"] for each in moved]
    hearing = Hearing(subject, samples, Tolerance())

    def verdict(output: Array) -> str:
        subject.y = output
        run, _ = hearing.hear(sample)
        return f"passed: {run.outputs[0].detail}" if run.passed else CAUGHT

    yield "nothing", verdict(y)
    for (name, spoil), _ in product(SPOILS.items(), range(seeds)):
        drawn = (spoil(y, random) for _ in range(1000))
        yield name, verdict(next(each for each in drawn if _is_beyond_rounding(each, y, shaken)))


def _count(job: tuple[str, str | None, int]) -> list[tuple[str, str]]:
    return list(outcomes(*job))


def main(seeds: str = "5") -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    jobs = [(model, precision, int(seeds)) for model in MODELS for precision in _SHAKE]
    counts: Counter[str] = Counter()
    results = run_isolated(
        _count, jobs, os.cpu_count() or 1, 600, lambda x: [(x, x)], lambda x: False
    )
    for (model, precision, _), found in zip(jobs, results, strict=True):
        for spoil, verdict in found:
            kind = "right outputs" if spoil == "nothing" else "spoiled outputs"
            counts[f"{kind} {'failed' if verdict == CAUGHT else 'passed'}"] += 1
            if (verdict == CAUGHT) == (spoil == "nothing"):
                print(f"{model} in {precision or 'fp32'}, {spoil} spoiled: {verdict}")
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
