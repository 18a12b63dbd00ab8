"""Models whose branches, picked by an input, fit no one plan. Each gets its own, in a bundle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.frontend.graph import Declared
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.passes.order import PAD_SELECTIONS
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.constants import with_constants
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.runtime.bundle import Bundle, is_bundle
from onnx2trt_layers.runtime.bundle_steps import Compute
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.profiles import Profile, Range
from onnx2trt_layers.runtime.report import Note, Report, TensorReport

_NOTE = (
    "The engine is a bundle with a plan for each value of '{0}', and each holds the weights. The "
    "ranges above span both. For one plain plan, add --set {0}=true or --set {0}=false."
)


def find_switch(job: Job) -> Declared | None:
    """The bool input whose value the model cannot be lowered without."""
    graph = job.model.graph
    conditions = {node.inputs[0] for node in graph.nodes if node.operator == "If" and node.inputs}
    flags = [
        each
        for each in graph.inputs
        if each.name in conditions and each.dtype == dtypes.BOOL and each.shape in ((), (1,))
    ]
    if len(flags) != 1:
        return None
    # Its branches may agree in shape while the cache is empty, and one plan would take only that.
    if flags[0].name == "use_cache_branch":
        return flags[0]
    skipped = job.model.skipped_passes | {PAD_SELECTIONS}  # Padding would compute both branches.
    try:
        steps.survey(replace(job, model=replace(job.model, skipped_passes=skipped)))
    except Refused as refused:
        return flags[0] if flags[0].name in refused.needed_constants else None
    return None


def branches_of(job: Job, switch: Declared) -> dict[bool, Job]:
    shape = (1,) if switch.shape else ()
    return {
        truth: with_constants(job, {switch.name: np.full(shape, truth)}, drop_unread=True)
        for truth in (False, True)
    }


def each_branch(job: Job) -> list[Job]:
    """The job itself, unless it has a switch."""
    switch = find_switch(job)
    return [job] if switch is None else list(branches_of(job, switch).values())


def stored_branches(job: Job, engine: Engine) -> list[tuple[Job, Engine]]:
    """Each plan of a bundle with a switch beside its branch, or else the two as they are."""
    bundle = Bundle.unpack(engine._plan) if is_bundle(engine._plan) else None
    switch = next((x for x in job.model.graph.inputs if bundle and x.name == bundle.switch), None)
    if bundle is None or switch is None:
        return [(job, engine)]
    jobs = branches_of(job, switch)
    return [
        (jobs[bool(step.when)], Engine(engine._trt, bundle.files[position]))
        for position, step in enumerate(bundle.steps)
        if isinstance(step, Compute)
    ]


def make_switched(job: Job, switch: Declared, convert: Callable[[Job], Engine]) -> Engine:
    way_out = f"Convert one branch at a time, with --set {switch.name}=true and then false."
    if job.options.tune is not None or job.options.picks is not None:
        raise UsageError(f"Picks are for one plan, and this model needs two. {way_out}")
    engines = {truth: convert(each) for truth, each in branches_of(job, switch).items()}
    if any(is_bundle(engine._plan) for engine in engines.values()):
        raise ConversionError(f"A branch of the model is itself cut into stages. {way_out}")
    reports = {truth: engine.report for truth, engine in engines.items() if engine.report}
    report = _joined(job, switch, reports)
    computes = (
        Compute("engine", tuple(t.name for t in r.inputs), tuple(t.name for t in r.outputs), truth)
        for truth, r in reports.items()
    )
    inputs, outputs = (
        {each.name: np.dtype(each.dtype) for each in side}
        for side in (report.inputs, report.outputs)
    )
    plans = {position: engine._plan for position, engine in enumerate(engines.values())}
    bundle = Bundle(inputs, outputs, report.profiles[0], tuple(computes), plans, switch.name).pack()
    return Engine(job.target.trt, bundle, replace(report, engine_bytes=len(bundle)))


def _joined(job: Job, switch: Declared, reports: Mapping[bool, Report]) -> Report:
    first, second = reports.values()
    found = {each.name: each for each in (*first.inputs, *second.inputs)}
    for each in (each for each in first.inputs if each.shapes):
        found[each.name] = replace(each, shapes=_spanning(each.shapes, found[each.name].shapes))
    inputs = tuple(found.get(each.name) or _unread(each) for each in job.model.graph.inputs)
    outputs = tuple(
        replace(
            a, shape=tuple(m if m == n else "?" for m, n in zip(a.shape, b.shape, strict=False))
        )
        for a, b in zip(first.outputs, second.outputs, strict=True)
    )
    notes = [
        replace(note, text=f"With {switch.name}={str(truth).lower()}: {note.text}")
        for truth, report in reports.items()
        for note in report.notes
    ]
    profile = Profile(
        {each.name: each.shapes for each in inputs if each.shapes},
        {each.name: each.values for each in inputs if each.values},
    )
    checks = [report.accuracy for report in reports.values() if report.accuracy is not None]
    return replace(
        first,
        inputs=inputs,
        outputs=outputs,
        notes=(Note(_NOTE.format(switch.name), ()), *notes),
        accuracy=joined_checks(checks) if checks else None,
        profiles=(profile,),
        picks=first.picks + second.picks,
        fp32_nodes=first.fp32_nodes + second.fp32_nodes,
    )


def _spanning(a: Range | None, b: Range | None) -> Range | None:
    return a and b and Range(tuple(map(min, a.min, b.min)), a.opt, tuple(map(max, a.max, b.max)))


def _unread(declared: Declared) -> TensorReport:
    shape, name = declared.shape or (), (declared.dtype or dtypes.BOOL).name
    sizes = tuple(size if isinstance(size, int) else 1 for size in shape)
    axes = tuple("?" if size is None else size for size in shape)
    return TensorReport(declared.name, name, name, axes, Range(sizes, sizes, sizes))


def joined_checks(checks: Sequence[AccuracyReport]) -> AccuracyReport:
    """Of checks none of which failed."""
    return replace(
        checks[0],
        comparisons=tuple(chain(*(check.comparisons for check in checks))),
        further=tuple(chain(*(check.further for check in checks))),
        warnings=tuple(dict.fromkeys(chain(*(check.warnings for check in checks)))),
        inconclusive=next((check.inconclusive for check in checks if check.inconclusive), None),
    )
