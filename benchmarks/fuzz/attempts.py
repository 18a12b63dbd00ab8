"""Converts one random graph, and says what came of it."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

from benchmarks.faults import spanning
from benchmarks.fuzz.drafts import Case
from benchmarks.plain_comparison import differences, tolerance_for
from onnx2trt_layers.accuracy.check import Check
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.summary import rules_line
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.compiler.lowered import Lowered
from onnx2trt_layers.errors import BuildFailure, ConversionError, Error, UsageError
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.pipeline import driver, steps
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.bundle_runner import open_runner
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.tensorrt import Plan

RIGHT, REFUSED = "right", "refused"
#: A false alarm or a slight fault; and a near tie, an ill-conditioned graph or a hole in the check.
ONLY_CHECK_FAILS, ONLY_PLAIN_FAILS = "only the check fails", "only the plain comparison fails"


class Outcome(NamedTuple):
    kind: str
    detail: str = ""


def job_of(case: Case) -> Job:
    feeds, settings = case.feeds, Settings(case.precision, static_profile=True)
    job = steps.load(
        case.model, Options(profiles=(spanning(feeds),), settings=settings, inputs=feeds)
    )
    for _ in range(0 if case.form_seed is None else 2):  # A form may bring choices of its own.
        drawn = {
            place: Random(f"{case.form_seed} {place}").choice(forms)
            for place, forms in steps.lower(job).tunable.items()
        }
        job = replace(job, earlier=Attempt(node_forms=drawn))
    return job


def attempt(case: Case) -> Outcome:
    """Builds with no repair, and judges the engine. Without a GPU only a failed build shows."""
    try:
        job = job_of(case)
        lowered, plan = steps.build(job)
    except BuildFailure as failure:
        return Outcome("no build", str(failure))
    except (ConversionError, UsageError) as error:
        return Outcome(REFUSED, str(error))
    return _judged(lowered, plan, case)


def attempt_with_repair(case: Case) -> Outcome:
    """Converts as a user does, and judges anew whatever is handed out."""
    job = job_of(case)
    try:
        engine = driver.convert(job)
    except Error as error:
        return Outcome("not handed out", str(error))
    assert engine.report is not None
    outcome = _judged(steps.lower(job), engine.plan, case)
    repairs = [f"{n.text} {n.nodes}" for n in engine.report.notes if n.text.startswith("Repaired")]
    return Outcome(RIGHT, " ".join(repairs)) if outcome.kind == RIGHT else outcome


def _judged(lowered: Lowered, plan: Plan, case: Case) -> Outcome:
    """Asks the accuracy check and a plain comparison, and says so where they disagree."""
    skipped = unusable_gpu(lowered.net.trt)
    report = Check(lowered, case.feeds, Tolerance(), skipped).run(lowered, plan)
    if report.error is not None:
        return Outcome("no run", report.explain())
    reference, found = Reference(lowered.model), list[str]()
    run = lowered.replay if skipped else open_runner(lowered.net.trt, plan).run
    tolerance = tolerance_for(lowered.narrow_type, on_gpu=not skipped)
    for feeds in case.feeds:
        found += differences(run(feeds), reference.run(feeds), tolerance)
    if (mismatch := report.first_mismatch()) is not None:
        return Outcome(f"wrong {mismatch.stage}" if found else ONLY_CHECK_FAILS, report.explain())
    if report.inconclusive:
        return Outcome(report.outcome, report.explain())
    return (
        Outcome(ONLY_PLAIN_FAILS, " ".join([*found, *rules_line(report)]))
        if found
        else Outcome(RIGHT)
    )
