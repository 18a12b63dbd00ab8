"""Time eleven FP16 models beside NVIDIA's parser and torch.compile: python -m benchmarks.peers

It needs torch, torchvision and transformers. The models are prepared side by side. Then each one's
five versions are timed in turns, with the GPU to themselves.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from benchmarks.workers import run_isolated
from models.catalog import SPEED_MODELS
from onnx2trt_layers.bench.peer import build_with_parser
from onnx2trt_layers.network import Array
from onnx2trt_layers.pipeline import driver, steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.pipeline.tuned import tuned_engine
from onnx2trt_layers.runtime.kernel_cache import default_file
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.runtime.runner import Runner
from onnx2trt_layers.runtime.timing import Launcher, in_turns, time_layers
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import describe, load_tensorrt

#: Ours may be this many times as far from PyTorch's FP32 as its FP16 is, or within the second.
_ERROR_FACTOR, _SMALL_ERROR = 3, 5e-3


class Task(NamedTuple):
    name: str
    seconds: float
    folder: Path
    #: How many models are prepared at once.
    beside: int


class Row(NamedTuple):
    shape: str
    #: By version.
    milliseconds: dict[str, float]
    #: The errors that are over the limit.
    excess: dict[str, float]
    remarks: str


class _Compiled:
    """torch.compile, with the channels last and in a CUDA graph."""

    def __init__(self, module: Any, x: Any) -> None:
        import torch

        torch.backends.cudnn.benchmark = True
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
        if layout is not None:
            module, x = module.to(memory_format=layout), x.contiguous(memory_format=layout)
        self._module, self._x = torch.compile(module), x
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def prepare(self) -> None:
        import torch

        with torch.no_grad(), torch.cuda.stream(self._stream):
            for _ in range(3):
                self._module(self._x)
            torch.cuda.synchronize()
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self.output = self._module(self._x)

    def time(self) -> float:
        import torch

        with torch.cuda.stream(self._stream):
            self._graph.replay()
            return cuda.elapsed(self._graph.replay, self._stream.cuda_stream)


def _distance(output: Any, right: Array) -> float:
    return float(np.linalg.norm(np.asarray(output, np.float32) - right) / np.linalg.norm(right))


def _measure(task: Task) -> Row:
    import torch

    from models import exporting, speed_models

    trt, path = load_tensorrt(), task.folder / f"{task.name}.onnx"
    lock, began = task.folder / "gpu.lock", time.monotonic()

    def reached(step: str) -> None:
        print(f"{task.name}: {step} after {time.monotonic() - began:.0f} s", file=sys.stderr)

    made = exporting.seeded(getattr(speed_models, task.name.replace("-", "_")))
    ((name, (example, _)),) = made.inputs.items()
    feeds, x = {name: example.half().numpy()}, example.half().cuda()
    with torch.no_grad():
        right = made.module.cuda()(x.float()).cpu().numpy()
        exporting.export(made, path, half=True)
        allowed = max(_ERROR_FACTOR * _distance(made.module(x).cpu(), right), _SMALL_ERROR)
    reached("exported")
    job = steps.load(path, Options(verify=False, inputs=[feeds]))
    default, compiled = driver.convert_model(job), _Compiled(made.module, x)

    assert default.plan is not None
    profile = default.lowered.profile
    runners = {"ours": Runner(trt, default.plan, default_file(trt, default.plan))}
    runners["ours"].run(feeds, cuda_graph=True)
    runners["ours"].keep_kernels()
    job = replace(job, options=replace(job.options, tune=task.seconds))
    workers = max(2, round(1.5 * (os.cpu_count() or 1) / task.beside))
    for version, names in {"parser": (), "parser, current": ("current",)}.items():
        runners[version] = Runner(trt, build_with_parser(trt, path, profile, names))
        runners[version].run(feeds, cuda_graph=True)
    compiled.prepare()
    reached("the peers are ready")
    _wait_for_the_others(task, "compiling")
    engine = tuned_engine(job, default, lock, workers)
    runners["tuned"] = Runner(trt, engine.plan, default_file(trt, default.plan))
    outputs = {v: next(iter(r.run(feeds, cuda_graph=True).values())) for v, r in runners.items()}
    assert engine.report is not None
    assert engine.report.tuning is not None
    reached("tuned")
    _wait_for_the_others(task, "tuning")
    with FileLock(lock):
        clocks = [*(Launcher(runner, feeds).time for runner in runners.values()), compiled.time]
        times = list(map(statistics.median, in_turns(clocks)))
        kernels = time_layers(trt, runners["tuned"], feeds)
    outputs["torch.compile"] = compiled.output.cpu()
    errors = {version: _distance(output, right) for version, output in outputs.items()}
    found = engine.report.tuning
    before = {(pick.choice, pick.node, pick.form) for pick in default.lowered.picks}
    changes = sorted({f"{each[0]}: {each[2]}" for each in set(found.picks.forms) - before})
    hottest = sorted(kernels.items(), key=lambda item: -item[1])[:4]
    remarks = (
        f"error {errors['ours']:.0e}; {found.candidates} candidates, {found.failures} failed, "
        f"{'all' if found.is_complete else 'not all'} tried in {found.seconds:.0f} s; picked "
        f"{[*found.picks.compute_capabilities, *changes]}; hottest "
        + ", ".join(f"{kernel[-60:]} {ms:.3f}" for kernel, ms in hottest)
    )
    excess = {version: error for version, error in errors.items() if not error <= allowed}
    return Row(spell(example.shape), dict(zip(outputs, times, strict=True)), excess, remarks)


def _wait_for_the_others(task: Task, step: str) -> None:
    """PyTorch keeps the GPU busy as it compiles, which would mislead a tuner."""
    (task.folder / f"{task.name}.{step}").unlink()
    while any(task.folder.glob(f"*.{step}")):
        time.sleep(0.2)


def _attempt(task: Task) -> Row | str:
    marks = [task.folder / f"{task.name}.{step}" for step in ("compiling", "tuning")]
    for mark in marks:
        mark.touch()
    try:
        return _measure(task)
    except Exception as error:  # PyTorch's errors have no common base.
        return repr(error)[:600]
    finally:
        for mark in marks:
            mark.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern of models' names")
    parser.add_argument("--tune", type=float, default=180, help="seconds for each model")
    parser.add_argument("--workers", type=int, default=len(SPEED_MODELS), help="models at once")
    args = parser.parse_args()
    names = [name for name in SPEED_MODELS if re.search(args.only, name)]
    print(f"{describe(load_tensorrt())} on {cuda.device_name()}, in milliseconds\n")
    print("| Model | Input | Ours | Tuned | Parser | torch.compile | Speed-up | Tuned |")
    print("|---" * 8 + "|")
    gains, remarks, beside = [], [], min(args.workers, len(names))
    os.environ |= {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONNX2TRT_KERNEL_CACHE"] = folder
        tasks = [Task(name, args.tune, Path(folder), beside) for name in names]
        rows = run_isolated(_attempt, tasks, beside, 900 + args.tune, str, lambda row: True)
        for name, row in zip(names, rows, strict=True):
            if isinstance(row, str):
                print(f"| {name} | {row} |", flush=True)
                continue
            times = row.milliseconds
            peer = min(("parser", "parser, current"), key=times.__getitem__)
            gains.append([times[peer] / times[version] for version in ("ours", "tuned")])
            cells = [
                f"{times[version]:.3f}"
                + (f", off by {row.excess[version]:.0e}" if version in row.excess else "")
                for version in ("ours", "tuned", peer, "torch.compile")
            ]
            cells += (f"{gain:.2f}" for gain in gains[-1])
            print(f"| {' | '.join([name, row.shape, *cells])} |", flush=True)
            remarks.append(f"- {name}: {row.remarks}")
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*gains, strict=True))
    print(
        f"| Geometric mean of {len(gains)} | | | | | | {' | '.join(means)} |\n", *remarks, sep="\n"
    )


if __name__ == "__main__":
    main()
