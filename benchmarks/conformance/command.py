"""Score ONNX's node cases: python -m benchmarks.conformance --mode gpu --mode parser"""

import argparse
import json
import os
import re
import traceback
from collections import Counter
from pathlib import Path

from benchmarks.conformance.cases import Case, load_cases
from benchmarks.conformance.scoring import Score, score, score_check
from benchmarks.workers import run_isolated
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.tensorrt import describe, load_tensorrt

_CHECKS = {"check": None, "check-fp16": "fp16"}


def _score(job: tuple[Case, str]) -> Score:
    case, mode = job
    try:
        if mode in _CHECKS:
            return score_check(case, _CHECKS[mode])
        return score(load_tensorrt(), case, mode)
    except Exception:
        return Score("error", traceback.format_exc(limit=-3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--mode", action="append", choices=["replay", "build", "gpu", "parser", *_CHECKS]
    )
    parser.add_argument(
        "--only", default="", help="a regular expression for case or operator names"
    )
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=float, default=90, help="seconds for one case")
    parser.add_argument("--refusals", action="store_true", help="print refusals too")
    parser.add_argument("--json", type=Path, help="write every outcome to this file")
    args = parser.parse_args()
    trt, modes = load_tensorrt(), args.mode or ["replay"]
    if {"gpu", "parser"} & set(modes) and (reason := unusable_gpu(trt)):
        parser.error(f"engines cannot be run: {reason}")
    cases = [
        case
        for case in load_cases().values()
        if any(re.search(args.only, name) for name in (case.name, *case.operators))
    ]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    results: dict[str, dict[str, Score]] = {}
    for mode in modes:
        scores = run_isolated(
            _score,
            [(case, mode) for case in cases],
            args.workers,
            args.timeout,
            lost=lambda cause: Score("crash", cause),
            spoils_worker=lambda result: result.outcome == "error",  # A CUDA error is sticky.
        )
        results[mode] = {}
        for case, result in zip(cases, scores, strict=True):
            results[mode][case.name] = result
            quiet = ("pass", "random") if args.refusals else ("pass", "random", "refused")
            if result.outcome not in quiet and mode != "parser":
                print(f"{case.name}: {result.outcome}: {result.detail}", flush=True)
        counts = Counter(result.outcome for result in results[mode].values())
        print(f"{mode}, {describe(trt)}, {len(cases)} cases: {dict(counts.most_common())}")
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))
