"""Converts whole detectors, checks them on the GPU and times them: python -m benchmarks.detectors

It needs PyTorch and torchvision. Name runs to leave out the others.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import onnx2trt_layers
from benchmarks.workers import GpuTurns, run_isolated
from onnx2trt_layers.runtime.bundle import is_bundle

_PICTURE = {"images": (1, 3, 480, 640)}
#: A model of `models/torch_detectors.py`, and the keywords of `convert`.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "yolo": ("yolo", {}),
    "yolo --fp16": ("yolo", {"precision": "fp16"}),
    "faster-rcnn": ("faster-rcnn", {}),
    "faster-rcnn --pad-outputs 100": ("faster-rcnn", {"pad_outputs": 100, "shapes": _PICTURE}),
    "retinanet": ("retinanet", {}),
    "retinanet --pad-outputs 300": ("retinanet", {"pad_outputs": 300, "shapes": _PICTURE}),
}


def measure(job: tuple[str, GpuTurns]) -> str:
    from models import torch_detectors

    (name, options), turns = RUNS[job[0]], job[1]
    shape = (1, 3, 640, 640) if name == "yolo" else _PICTURE["images"]
    feeds = {"images": np.random.default_rng(0).random(shape, np.float32)}
    with tempfile.TemporaryDirectory() as folder, turns.untimed():
        torch_detectors.write(name, path := Path(folder, "model.onnx"))
        try:
            engine = onnx2trt_layers.convert(path, inputs=[feeds], **options)
        except onnx2trt_layers.Error as failure:
            return str(failure)
        found, times = np.count_nonzero(engine.run(feeds)["scores"]), []
    with turns.timed():
        for _ in range(40):
            start = time.perf_counter()
            engine.run(feeds)
            times.append((time.perf_counter() - start) * 1000)
    assert engine.report is not None
    assert engine.report.accuracy is not None
    runs = [run for run in engine.report.accuracy.comparisons if run.stage == "engine"]
    error = max(output.relative_l2 for run in runs for output in run.outputs)
    kind = "bundle" if is_bundle(engine._plan) else "plan"
    return f"{kind} | {found} | {error:.0e} | {statistics.median(times):.1f}"


def main(*names: str) -> None:
    names = names or tuple(RUNS)
    print("| Model | File | Detections | Relative L2 | A call, ms |\n|---|---|---|---|---|")
    with GpuTurns() as turns:
        jobs = [(name, turns) for name in names]
        rows = run_isolated(measure, jobs, len(jobs), 500, str, lambda row: False)
        for name, row in zip(names, rows, strict=True):
            print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
