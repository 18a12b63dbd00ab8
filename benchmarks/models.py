"""Time whole models beside the parser's engines. Each of our engines passes the check first."""

import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.workers import GpuTurns, run_isolated
from models.catalog import fetch
from onnx2trt_layers import Error
from onnx2trt_layers.accuracy.inputs.sample_set import Sample
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.subjects import have_same_bits
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy.verdict.trial import Judge, Trial
from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.network import Array, dtypes
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.profiles import ShapeRequest, Shapes, spell
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.timing import measure
from onnx2trt_layers.target.tensorrt import load_tensorrt


class Case(NamedTuple):
    model: str
    shapes: Shapes
    #: Whether the engines take the default ranges, tuned for `shapes`, or only `shapes`.
    dynamic: bool = False
    precision: str | None = None
    #: The model that the parser gets, if it is another one.
    peer_model: str | None = None

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.model, self.precision, "dynamic" * self.dynamic]))


_IMAGES = {"image": (32, 3, 224, 224)}
_FEW_IMAGES = {"image": (8, 3, 224, 224)}
_TOKENS = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (8, 128))
_PAST = {f"past_{kind}_{i}": (4, 4, 127, 64) for i in range(4) for kind in ("key", "value")}
_SHAPES: dict[str, Shapes] = {
    "ppocr-det": {"x": (4, 3, 640, 640)},
    "unet": {"image": (4, 3, 256, 256)},
    "dcgan": {"noise": (64, 100, 1, 1)},
    "hifigan": {"mel": (1, 128, 80)},
    "fsrcnn": {"image": (1, 1, 360, 640)},
    "resnet18": _IMAGES,
    "resnet50": _FEW_IMAGES,
    "mobilenetv2": _FEW_IMAGES,
    "ppocr-rec": {"x": (16, 3, 48, 320)},
    "ppocr-cls": {"x": (16, 3, 48, 192)},
    "magika": {"bytes": (16, 2048)},
    "silero-vad-16k": {"input": (8, 576), "state": (2, 8, 128)},
    "minilm": _TOKENS,
    "vit": _FEW_IMAGES,
    "gpt2-step": {"input_ids": (4, 1), "attention_mask": (4, 128), **_PAST},
    "whisper-encoder": {"mel": (1, 80, 3000)},
}
CASES = [
    *(Case(name, shapes, dynamic) for name, shapes in _SHAPES.items() for dynamic in (False, True)),
    *(Case(n, _SHAPES[n], False, "fp16", f"{n}-fp16") for n in ("resnet50", "vit", "minilm")),
    *(Case(f"resnet18-{form}", _IMAGES, peer_model="resnet18") for form in ("qdq", "qoperator")),
    Case("resnet18-qoperator", _IMAGES, False, "fp16", "resnet18"),
]


def _inputs(path: Path, shapes: Shapes) -> dict[str, Array]:
    """Floats are noise, token ids are small, and other integers have the value that is usual."""
    random, feeds = np.random.default_rng(0), {}
    for declared in load_model(path).graph.inputs:
        assert declared.dtype is not None
        shape = shapes.get(declared.name, ())
        usual = {"attention_mask": 1, "token_type_ids": 0, "sr": 16000}.get(declared.name)
        if dtypes.is_float(declared.dtype):
            values: Array = random.standard_normal(shape)
        else:
            values = random.integers(256, size=shape) if usual is None else np.full(shape, usual)
        feeds[declared.name] = values.astype(declared.dtype)
    return feeds


def _row(job: tuple[Case, GpuTurns]) -> list[str]:
    start = time.monotonic()
    try:
        row = _measure(*job)
    except Error as error:
        row = [" ".join(str(error).split())[:400]]
    print(f"{job[0].title}: {row} in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return row


def _measure(case: Case, turns: GpuTurns) -> list[str]:
    trt, path, peer_path = load_tensorrt(), fetch(case.model), fetch(case.peer_model or case.model)
    feeds = [_inputs(path, case.shapes), _inputs(peer_path, case.shapes)]
    request = ShapeRequest.of(None if case.dynamic else case.shapes)
    settings = Settings(case.precision, static_profile=True)
    options = Options(profiles=(request,), inputs=feeds[:1], settings=settings)
    lowered, plan = steps.build(steps.load(path, options))
    plans = [plan]
    try:
        plans.append(build_with_parser(trt, peer_path, lowered.profile))
    except Error as error:
        print(f"{case.title}: {error}", file=sys.stderr)
    with turns.untimed():
        runners = [Runner(trt, plan) for plan in plans]
        runs = [
            [runner.run(fed, cuda_graph=True) for _ in range(4)]
            for runner, fed in zip(runners, feeds, strict=False)
        ]
    judge = Judge(lowered, reference := Reference(lowered.model), Tolerance())
    trial = Trial(judge, Sample(feeds[0], reference.run(feeds[0])), on_gpu=True)
    errors = [x for run in runs[0] for x in trial.judge(run, lambda names: None).values()]
    if wrong := [error.detail for error in errors if not error.passed]:
        raise Error(f"The check fails: {wrong}")
    with turns.timed():
        ours, *theirs = (latency.median for latency in measure(runners, feeds))
    distance = max(output.relative_l2 for output in errors)
    mark = "" if all(have_same_bits(runs[-1][0], run) for run in runs[-1]) else ", unsteady"
    peer_cells = [f"{theirs[0]:.3f}{mark}", f"{theirs[0] / ours:.2f}"] if theirs else ["fails", ""]
    return [f"{distance:.0e}", f"{ours:.3f}", *peer_cells]


def compare(workers: int, only: str = "") -> Iterator[str]:
    """The lines of a Markdown table, in milliseconds."""
    cases = [case for case in CASES if re.search(only, case.title)]
    yield "| Model | First input | Error | Ours | Parser | Speed-up |"
    yield "|---" * 6 + "|"
    for name in {name for case in cases for name in (case.model, case.peer_model) if name}:
        fetch(name)
    with GpuTurns() as turns:
        jobs = [(case, turns) for case in cases]
        rows = run_isolated(
            _row, jobs, workers, 600, lambda cause: [cause], lambda row: len(row) == 1
        )
        for case, row in zip(cases, rows, strict=True):
            yield f"| {' | '.join([case.title, spell(next(iter(case.shapes.values()))), *row])} |"


if __name__ == "__main__":
    for line in compare(os.cpu_count() or 1, *sys.argv[1:]):
        print(line, flush=True)
