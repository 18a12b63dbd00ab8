"""Count the planted faults that the check catches: python -m benchmarks.planted"""

import argparse
import os
import re

from benchmarks.planted.faults import REAL, TINY, Planted
from benchmarks.workers import run_isolated
from onnx2trt_layers.errors import Error
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.profiles import ShapeRequest

FAULTS = [*TINY, *REAL]
CAUGHT = "caught"


def title(fault: Planted) -> str:
    return f"{fault.model if isinstance(fault.model, str) else 'tiny'}: {fault.name}"


def outcome(fault: Planted, precision: str | None, *, planted: bool = True) -> str:
    """Of the check without a GPU. The search for the node is left out."""
    settings = Settings(precision, converters=(fault.converter(),) * planted)
    options = Options(profiles=(ShapeRequest.of(**fault.options),), settings=settings)
    profiled = steps.choose_profiles(job := steps.load(fault.source(), options))
    check = steps.new_check(job, profiled, has_plan=False)
    report = check.run(profiled.lower(steps.first_attempt(job, profiled, check)))
    if report.failed:
        return CAUGHT if report.first_mismatch() else f"no verdict: {report.explain()}"
    return "passed" if report.passed else report.outcome


def _outcome(job: tuple[int, str | None]) -> str:
    try:
        return outcome(FAULTS[job[0]], job[1])
    except Error as error:
        return f"not planted: {error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the faults' titles")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    args = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    chosen = [n for n, fault in enumerate(FAULTS) if re.search(args.only, title(fault))]
    for number in chosen:
        FAULTS[number].source()  # Fetched once, not by every worker.
    for precision in (None, "fp16"):
        jobs = [(n, precision) for n in chosen if precision in FAULTS[n].precisions]
        results = list(run_isolated(_outcome, jobs, args.workers, 600, str, lambda result: False))
        for (number, _), result in zip(jobs, results, strict=True):
            if result != CAUGHT:
                print(f"  {title(FAULTS[number])}: {result}")
        print(f"{precision or 'fp32'}: caught {results.count(CAUGHT)} of {len(jobs)}", flush=True)
