"""What a conversion costs on the CPU, beside NVIDIA's parser, each in a fresh process."""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import ml_dtypes

from benchmarks.planted import mistakes
from benchmarks.planted.command import CAUGHT, outcome
from benchmarks.planted.faults import Planted
from models.catalog import fetch
from models.synthetic import LAYER_BYTES, long_chain, write_heavy
from onnx2trt_layers.compiler.lowered import lower
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.runtime.profiles import spell
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import describe, load_tensorrt

Result = TypeVar("Result")

_PARTS = ("minilm", "1gib", "over-2gib", "nodes", "check", "verdict")
_CHECKED = ("minilm", "ppocr-det", "ppocr-rec")


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_mib: float


def measure(*arguments: object, scratch: Path) -> tuple[Cost, str]:
    """Runs Python, and gives its cost and its output. Each run writes a new engine file."""
    # Compiled modules are kept, as they are for an installed package.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(scratch), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=errors, env=environment) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        for engine in scratch.glob("*.engine"):
            engine.unlink()
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024), output.read()


def _convert(model: Path, scratch: Path, *flags: str) -> tuple[Cost, Any]:
    command = ["-m", "onnx2trt_layers", "convert", model, "-o", scratch / "ours.engine", "--json"]
    cost, output = measure(*command, *flags, scratch=scratch)
    return cost, json.loads(output)


def compare(name: str, model: Path, scratch: Path, runs: int, *flags: str) -> None:
    """Gives both sides the default ranges as one profile. After a first run, they take turns."""
    inputs = _convert(model, scratch, "--no-verify")[1]["inputs"]
    for end in ("min", "opt", "max"):
        shapes = (f"{port['name']}:{spell(port['shapes'][end])}" for port in inputs)
        flags += (f"--{end}-shapes", ",".join(shapes))
    ranges = json.dumps({port["name"]: [*port["shapes"].values()] for port in inputs})
    script = Path(__file__).with_name("parser_process.py")
    parser = ["-P", script, load_tensorrt().__name__, model, scratch / "parser.engine", ranges]
    measure(*parser, scratch=scratch)
    turns = [
        (_convert(model, scratch, "--no-verify", *flags)[0], measure(*parser, scratch=scratch)[0])
        for _ in range(runs)
    ]
    ours, theirs = map(_best, zip(*turns, strict=True))
    for field, mine, peers in zip(Cost._fields, ours, theirs, strict=True):
        print(f"{name:18} {field:13} ours {mine:8.2f}  parser {peers:8.2f}  {mine / peers:.2f}x")


def check_cost(name: str, model: Path, scratch: Path, runs: int) -> None:
    """Sets a checked conversion to FP16 beside an unchecked one in FP32."""
    turns = [
        [_convert(model, scratch, x)[0] for x in ("--fp16", "--no-verify")] for _ in range(runs)
    ]
    checked, plain = (_best(costs).cpu_seconds for costs in zip(*turns, strict=True))
    print(f"{name:18} CPU seconds: checked {checked:.1f}, not {plain:.1f}  {checked / plain:.2f}x")


def verdict_seconds() -> float:
    """From reading SmolLM2 until the check says that it has lost its causal mask."""
    every_key_first = mistakes.operand(0, lambda positions: positions * 0)
    fault = Planted("no causal mask", "smollm2", "LessOrEqual", every_key_first)
    start = time.perf_counter()
    if outcome(fault, None) != CAUGHT:
        raise AssertionError("The check passed a wrong conversion.")
    return time.perf_counter() - start


def _best(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(min, zip(*costs, strict=True)))


def own_seconds(nodes: int, dynamic: bool) -> float:
    """The CPU time of loading and lowering, without imports and the build."""
    trt, content = load_tensorrt(), long_chain(nodes, dynamic).SerializeToString()
    lower(Target(trt), load_model(long_chain(10, dynamic)))
    start = time.process_time()
    lower(Target(trt), load_model(content))
    return time.process_time() - start


def _in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth(dynamic: bool, runs: int) -> None:
    few, many = (
        statistics.median(_in_fresh_process(own_seconds, nodes, dynamic) for _ in range(runs))
        for nodes in (1_000, 10_000)
    )
    name = "dynamic" if dynamic else "static"
    print(f"{name:10} 1,000 nodes {few:.2f} s, 10,000 nodes {many:.2f} s  {many / few:.1f}x")


def _heavy(scratch: Path, size: int) -> Path:
    # A child's peak memory starts from its parent's, so this process must stay small.
    _in_fresh_process(write_heavy, scratch / "heavy.onnx", size // LAYER_BYTES)
    return scratch / "heavy.onnx"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.conversion_cost", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--runs", type=int, default=5, help="runs to take the best of")
    args = parser.parse_args()
    versions = f"{describe(load_tensorrt())}, ml_dtypes {ml_dtypes.__version__}"
    print(f"{versions}, {os.cpu_count()} cores, {args.runs} runs each")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "minilm" in args.only:
            model = _in_fresh_process(fetch, "minilm")
            compare("minilm", model, scratch, args.runs, "--no-static-profile")
            compare("minilm, 2 profiles", model, scratch, args.runs)
        if "1gib" in args.only:
            compare("1gib", _heavy(scratch, 2**30), scratch, args.runs, "--no-static-profile")
        if "over-2gib" in args.only:
            cost, report = _convert(_heavy(scratch, 2**31 + 2**28), scratch)
            print(
                f"over-2gib  a {report['engine_bytes'] / 2**30:.2f} GiB engine, checked against "
                f"{report['accuracy']['reference']}: {cost.wall_seconds:.1f} s, "
                f"{cost.peak_mib:.0f} MiB"
            )
        if "nodes" in args.only:
            for dynamic in (False, True):
                growth(dynamic, args.runs)
        for name in _CHECKED if "check" in args.only else ():
            check_cost(name, _in_fresh_process(fetch, name), scratch, args.runs)
        if "verdict" in args.only:
            times = (_in_fresh_process(verdict_seconds) for _ in range(args.runs))
            print(f"smollm2    a wrong conversion fails after {statistics.median(times):.1f} s")


if __name__ == "__main__":
    main()
