"""Convert random graphs, and shrink those that fail: python -m benchmarks.fuzz --seeds 2000"""

import argparse
import os
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.fuzz.attempts import (
    ONLY_PLAIN_FAILS,
    REFUSED,
    RIGHT,
    Outcome,
    attempt,
    attempt_with_repair,
    job_of,
)
from benchmarks.fuzz.drafts import Case
from benchmarks.fuzz.graphs import random_case
from benchmarks.fuzz.shrinking import shrunk
from benchmarks.workers import run_isolated
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target import cuda
from onnx2trt_layers.target.tensorrt import describe, load_tensorrt

_SECONDS = 60
_SHOWN_ELEMENTS = 8


def _unchecked(seed: int) -> Outcome:
    try:
        return attempt(random_case(seed))
    except Exception:
        return Outcome("error", traceback.format_exc(limit=-3))


def _repaired(seed: int) -> Outcome:
    return attempt_with_repair(random_case(seed))


def _shrink(seconds: float, folder: Path | None, failure: tuple[int, str]) -> str:
    seed, kind = failure
    case = shrunk(random_case(seed), lambda smaller: attempt(smaller).kind == kind, seconds)
    if folder is not None:
        onnx.save(case.model, folder / f"{seed}.onnx")
        for run, feeds in enumerate(case.feeds):
            np.savez(folder / f"{seed}-{run}.npz", allow_pickle=False, **feeds)
    return as_text(case)


def as_text(case: Case) -> str:
    graph, forms = case.model.graph, job_of(case).earlier.node_forms
    arrays = {tensor.name: case.weights[tensor.name] for tensor in graph.initializer}
    weights = {n: a.tolist() if a.size <= _SHOWN_ELEMENTS else a.shape for n, a in arrays.items()}
    del graph.initializer[:]
    flag = f" with --{case.precision}" if case.precision else ""
    return f"{onnx.printer.to_text(graph)} {weights}{flag} {forms or ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=200, help="how many")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--shrink", type=float, default=60, help="seconds for each failure")
    parser.add_argument("--no-repair", action="store_true", help="do not convert failures again")
    parser.add_argument("--save", type=Path, help="write the shrunk models to this folder")
    args = parser.parse_args()
    if args.save:
        args.save.mkdir(parents=True, exist_ok=True)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    trt, seeds = load_tensorrt(), range(args.first, args.first + args.seeds)
    print(describe(trt), unusable_gpu(trt) or f"on {cuda.device_name()}", flush=True)

    def in_workers(
        function: Callable[[Any], Any], jobs: Iterable[Any], seconds: float
    ) -> Iterator[Any]:
        """A failure may leave CUDA unusable, so it ends its worker."""
        return run_isolated(
            function,
            jobs,
            args.workers,
            seconds,
            partial(Outcome, "crash"),
            lambda o: o[0] not in (RIGHT, ONLY_PLAIN_FAILS),
        )

    counts: Counter[str] = Counter()
    failures = []
    for seed, outcome in zip(seeds, in_workers(_unchecked, seeds, _SECONDS), strict=True):
        counts[outcome.kind] += 1
        if outcome.kind != RIGHT:
            print(f"seed {seed}: {outcome.kind}: {outcome.detail}", flush=True)
            failures += [(seed, outcome.kind)] * (outcome.kind not in (REFUSED, ONLY_PLAIN_FAILS))
        if counts.total() % 100 == 0 or seed == seeds[-1]:
            print(f"{counts.total()} seeds, with no repair: {dict(counts)}", flush=True)
    failed = [] if args.no_repair else [seed for seed, _ in failures]
    for seed, outcome in zip(failed, in_workers(_repaired, failed, 6 * _SECONDS), strict=True):
        print(
            f"seed {seed}, with the check and repair: {outcome.kind}: {outcome.detail}", flush=True
        )
    failures = failures if args.shrink else []
    texts = in_workers(partial(_shrink, args.shrink, args.save), failures, args.shrink + _SECONDS)
    for (seed, kind), text in zip(failures, texts, strict=True):
        print(f"seed {seed} ({kind}), shrunk:\n{text}", flush=True)
