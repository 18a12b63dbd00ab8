"""The steps from a model to a checked engine. `make_checked` has them in order."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import TensorProto

from onnx2trt_layers.accuracy.inputs.files import read_samples
from onnx2trt_layers.accuracy.reference.fixed_noise import is_random
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler import larger_shapes, token_profile
from onnx2trt_layers.compiler.fixed_cache import with_cache_length
from onnx2trt_layers.compiler.lowered import Lowered, build_with_second_try, lower_and_build
from onnx2trt_layers.compiler.several_profiles import Sample, join_profiles, share_out_samples
from onnx2trt_layers.compiler.shape_names import by_input, names_typical_shapes
from onnx2trt_layers.compiler.stages.planning import lower_in_stages
from onnx2trt_layers.compiler.static_profile import with_static_profile
from onnx2trt_layers.compiler.timing_cache import timing_cache_file
from onnx2trt_layers.errors import AccuracyError, BuildFailure, UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.loading import ModelSource
from onnx2trt_layers.layers.math.matmul import ADDED_ZEROS
from onnx2trt_layers.lowering.precision import is_named
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline.advice import with_advice
from onnx2trt_layers.pipeline.constants import typed_constants, with_constants
from onnx2trt_layers.pipeline.error_limit import limit_failure, over_limit, within_limit
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.pipeline.padded_outputs import with_padded_outputs
from onnx2trt_layers.pipeline.picks import note_unused_picks, with_picks
from onnx2trt_layers.pipeline.repair import repaired, repairs_of
from onnx2trt_layers.pipeline.reporting import make_report
from onnx2trt_layers.pipeline.trials import announce, computing_nodes
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.runner import unusable_gpu
from onnx2trt_layers.target.target import Target
from onnx2trt_layers.target.tensorrt import Plan, load_tensorrt

if TYPE_CHECKING:
    from onnx2trt_layers.accuracy.check import Check

_log = logging.getLogger(__name__)

#: The replay is held to these parts of `--max-error` in turn, until the engine is within it too.
_SHARES_OF_LIMIT = (1, 0.6, 0.3, 0)
#: A repaired engine may show a second fault, on inputs that the first one kept it from reaching.
_REPAIRS = 2
#: A relative error that rounding seldom reaches.
_GROSS = 0.05


class CheckFailure(AccuracyError):
    """A failed check that has not been traced to a node yet."""

    def __init__(self, report: AccuracyReport, lowered: Lowered, model: Model) -> None:
        super().__init__(report)
        self.lowered, self.model = lowered, model


def load(source: ModelSource, options: Options, target: Target | None = None) -> Job:
    """Reads the model, runs the passes, and reads the samples."""
    _log.info("Reading the model")
    model = load_model(
        source, external_data=options.external_data, passes=options.passes, skip=options.skip_passes
    )
    constants = typed_constants(model, options.constants)
    samples = read_samples(options.inputs, model, constants)
    options = _with_shapes_by_input(with_picks(options, model), model, bool(samples))
    if options.settings.cache_length is not None:
        model = replace(model, updates_cache_in_place=True)
    target = target or Target(load_tensorrt(options.tensorrt), options.compute_capabilities)
    if options.settings.builder.timing_cache and timing_cache_file(target, Path()) is None:
        _log.warning("The timing cache is not used: TensorRT-RTX times nothing as it builds.")
    job = Job(target, model, samples, replace(options, constants={}))
    return with_padded_outputs(with_constants(job, constants) if constants else job)


def _with_shapes_by_input(options: Options, model: Model, has_samples: bool) -> Options:
    inputs, length = model.graph.inputs, options.settings.cache_length
    if not (has_samples or names_typical_shapes(options.profiles[0], inputs)):
        options = options.with_settings(static_profile=False)
    requests = [by_input(request, inputs) for request in options.profiles]
    if length is not None:
        requests = [with_cache_length(request, model.graph, length) for request in requests]
    return replace(options, profiles=tuple(requests))


@dataclass(frozen=True)
class Made:
    """A plan, the network that it was built from, and the check that both have passed."""

    lowered: Lowered
    plan: Plan
    check: Check | None = None
    accuracy: AccuracyReport | None = None

    def engine(self) -> Engine:
        report = make_report(self.lowered, len(self.plan), self.accuracy)
        return Engine(self.lowered.net.trt, self.plan, report)


def make_engine(job: Job) -> Engine:
    made = make_checked(job)
    note_unused_picks(job.options, made.lowered)
    return made.engine()


def make_checked(job: Job) -> Made:
    lowered = lower_or_advise(job)
    if not job.options.verify:
        return Made(*build_or_repair(job, lowered))
    check = new_check(job, lowered, has_plan=True)
    lowered, limit = _with_confined_nans(job, check, lowered), job.options.max_error
    for share in _SHARES_OF_LIMIT:
        if limit is not None:
            lowered = within_limit(partial(lower, job), lowered, check, limit * share)
        _passed(job, check, replace(check.run(lowered), engine_skipped="it was not built"))
        lowered, plan = build_or_repair(job, lowered)
        lowered, plan, accuracy = check_or_repair(job, lowered, plan, check)
        if (
            limit is None
            or not over_limit(accuracy, limit)
            or not computing_nodes(lowered, dtypes.HALVES)
        ):
            break
    if limit is not None:
        _passed(job, check, limit_failure(check, accuracy, limit, all_in_fp32=True))
    return Made(lowered, plan, check, accuracy)


def passing_instead(job: Job, made: Made, lowered: Lowered, plan: Plan) -> Made | None:
    """Another build of the same model, if it passes the same check as it is."""
    lowered.net.notes |= repairs_of(made.lowered)
    if made.check is None:
        return Made(lowered, plan)
    accuracy, limit = made.check.run(lowered, plan), job.options.max_error
    is_right = not accuracy.failed and (limit is None or not over_limit(accuracy, limit))
    return Made(lowered, plan, made.check, accuracy) if is_right else None


def check_keep_fp32(job: Job) -> None:
    for pattern in job.options.settings.keep_fp32:
        if not any(is_named(node, [pattern]) for node in job.model.all_nodes()):
            raise UsageError(f"No node has the name or operator type '{pattern}', to keep in FP32.")


def plan_precision(job: Job) -> Settings:
    """The job's settings, checked against the model, with the ranges of values that FP16 needs."""
    settings = job.options.settings
    check_keep_fp32(job)
    if settings.precision != "fp16":
        return settings
    from onnx2trt_layers.accuracy.fp16_ranges import measure_ranges  # It loads onnxruntime.

    in_fp32 = lower(job, replace(settings, precision=None, static_profile=False))
    return replace(settings, ranges=measure_ranges(in_fp32, job.samples, job.reference))


def lower(job: Job, settings: Settings | None = None) -> Lowered:
    """One network for all shape profiles, or one for each stage."""

    def lower_with(chosen: Settings) -> Lowered:
        alone = [each for each, _ in _lower_each_profile(job, chosen)]
        if not is_one:
            return join_profiles(alone, chosen)
        again = partial(lower_in_stages, job.target, job.model, settings=chosen)
        main, *larger = larger_shapes.with_larger_shapes(alone[0], first, job.samples, again)
        single = chosen.token_profile and token_profile.for_single_tokens(main, first)
        usual = [main, single] if single else [main]
        joined = join_profiles([*usual, *larger], chosen)
        if single:
            joined.net.notes[token_profile.NOTE] = []
        return joined

    first, is_one = job.options.profiles[0], len(job.options.profiles) == 1
    lowered = lower_with(settings or plan_precision(job))
    if not is_one:
        return lowered
    # Programs select profiles by number, so those for larger shapes come last.
    usual = 1 + (token_profile.NOTE in lowered.net.notes)
    larger = len(lowered.profiles) - usual
    if lowered.net.settings.static_profile and (job.samples or first.opt):
        lowered = with_static_profile(lowered, lower_with, usual)
    for index in range(len(lowered.profiles) - larger, len(lowered.profiles)):
        lowered.net.notes[larger_shapes.NOTE.format(index)] = []
    return lowered


def lower_or_advise(job: Job) -> Lowered:
    """As `lower`, but a refusal names the flags with which the model converts."""
    try:
        lowered = lower(job)
    except Refused as refused:
        failure = refused.with_traceback(None)  # It holds the network, and so the weights.
    else:
        check_float64(job, lowered)
        return lowered
    raise with_advice(job, failure, _lower_as_asked)


def check_float64(job: Job, lowered: Lowered) -> None:
    casts = (node.attributes.get("to") for node in job.model.all_nodes())
    if not job.options.float64_as_float32 and (
        lowered.float64_tensors or TensorProto.DOUBLE in casts
    ):
        from onnx2trt_layers.accuracy.float64 import refuse_lossy_float64  # It loads onnxruntime.

        refuse_lossy_float64(lowered, job.samples)


def _lower_as_asked(job: Job) -> None:
    """Without the further profiles, and the runs that FP16 needs."""
    _lower_each_profile(job, job.options.settings)


def build(job: Job) -> tuple[Lowered, Plan]:
    """The steps up to the check, with no repair."""
    return lower_and_build(partial(lower, job), plan_precision(job))


def verify(job: Job, plan: Plan | None) -> AccuracyReport:
    """Checks the replay, and `plan` too where it can run."""
    lowered = lower_or_advise(job)
    check = new_check(job, lowered, has_plan=plan is not None)
    lowered = _with_confined_nans(job, check, lowered)
    report = _passed(job, check, check.run(lowered, plan, is_stored=True))
    if (limit := job.options.max_error) is not None:
        _passed(job, check, limit_failure(check, report, limit, all_in_fp32=False))
    return report


def new_check(job: Job, lowered: Lowered, *, has_plan: bool) -> Check:
    from onnx2trt_layers.accuracy.check import Check  # They load onnxruntime.
    from onnx2trt_layers.accuracy.random_models import FixedNoiseCheck

    skipped = unusable_gpu(job.target.trt) if has_plan else "no engine was given"
    arguments = lowered, job.samples, job.options.tolerance, job.target.other_gpu() or skipped
    return FixedNoiseCheck(*arguments) if is_random(job.model) else Check(*arguments, job.reference)


def build_or_repair(job: Job, lowered: Lowered) -> tuple[Lowered, Plan]:
    try:
        return build_with_second_try(partial(lower, job), lowered)
    except BuildFailure:
        symptom = "TensorRT could not build the engine"
        if built := repaired(partial(lower, job), lowered, symptom, lambda lowered, plan: True):
            return built
        raise


def check_or_repair(
    job: Job, lowered: Lowered, plan: Plan, check: Check
) -> tuple[Lowered, Plan, AccuracyReport]:
    report = check.run(lowered, plan)
    for _ in range(_REPAIRS):
        if not report.failed or not report.device or not _engine_is_at_fault(job, report):
            break
        announce(_log, f"{report.explain()}\n  The replay is right, so TensorRT is at fault.")
        symptom = "TensorRT's engine " + ("did not run" if report.error else "gave wrong values")
        built = repaired(partial(lower, job), lowered, symptom, check.passes_on_gpu)
        if built is None:
            tried = "No repair was found, such as stopping fusion or taking other forms."
            error = "\n  ".join(filter(None, [report.error, tried]))
            raise CheckFailure(replace(report, error=error), lowered, job.model)
        lowered, plan = built
        report = check.run(lowered, plan)
    return lowered, plan, _passed(job, check, report)


def _with_confined_nans(job: Job, check: Check, lowered: Lowered) -> Lowered:
    """Without the forms that spread NaNs further, if the replay passes only so."""
    nodes = lowered.net.notes.get(ADDED_ZEROS)
    if not nodes or not check.run(lowered).failed:
        return lowered
    reason = "on the check's inputs it would spread a NaN or infinity further"
    plain = lower(job, lowered.net.settings.with_plain_nodes(nodes, reason))
    return lowered if check.run(plain).failed else plain


def _engine_is_at_fault(job: Job, report: AccuracyReport) -> bool:
    """A user's own tolerance may just be tighter than the GPU's rounding."""
    mismatch = report.first_mismatch()
    if mismatch is None or not job.options.tolerance.is_set:
        return True
    return any(not error.passed and error.relative_l2 > _GROSS for error in mismatch.outputs)


def _passed(job: Job, check: Check, report: AccuracyReport) -> AccuracyReport:
    if report.failed:
        is_copy = check.judged.model.proto is not job.model.proto
        raise CheckFailure(report, check.judged, check.judged.model if is_copy else job.model)
    return report


def _lower_each_profile(job: Job, settings: Settings) -> list[tuple[Lowered, Sequence[Sample]]]:
    """Each as if it were alone, with the samples that lie in it."""
    requests = job.options.profiles
    shares = share_out_samples(job.model, requests, job.samples)
    return [
        (lower_in_stages(job.target, job.model, request, share, settings), share)
        for request, share in zip(requests, shares, strict=True)
    ]
