"""From a float model and samples to a checked INT8 engine."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from onnx2trt_layers.accuracy.reference.evaluation import ReferenceFailure
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.compiler.searches import fewest
from onnx2trt_layers.errors import ConversionError, UsageError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.loading import read_model
from onnx2trt_layers.int8.float_distance import Arrays, Case, distances, is_within
from onnx2trt_layers.int8.gross_errors import about_large_errors, refuse_gross_errors
from onnx2trt_layers.int8.quantizer import Quantizer
from onnx2trt_layers.lowering.precision import is_named
from onnx2trt_layers.lowering.sensitivity import is_quantized
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.driver import convert
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.quantization.native_layers import NO_INT8_CONVOLUTIONS, QUANTIZATION
from onnx2trt_layers.runtime.engine import Engine
from onnx2trt_layers.runtime.report import Int8Report, Note, Report
from onnx2trt_layers.shapes.input_axes import InputAxes
from onnx2trt_layers.shapes.several_profiles import share_out_samples

_log = logging.getLogger(__name__)

#: One sample in so many is kept from the calibration, up to the most.
_HELD_OUT, _MOST_HELD_OUT = 4, 256
#: The engine is checked against the quantized model on so many, and on the extreme shapes.
_CHECKED = 3
#: The quantized model is held to these parts of `--max-error`, until the engine is within it too.
_SHARES_OF_LIMIT = (1, 0.7, 0.4)


def make_int8_engine(job: Job) -> Engine:
    """Quantizes the model, converts it, and measures how far it is from the float model."""
    job = replace(job, options=replace(job.options, int8=False))
    if any(map(is_quantized, job.model.all_nodes())):
        return _warned(convert(job), "The model is quantized already, so --int8 changes nothing.")
    calibrating, held_out = _divided(job)
    _log.info("Running the float model on %d samples", len(held_out))
    reference, limit = _reference(job.model), job.options.max_error
    cases = [(feeds, reference(feeds)) for feeds in held_out]
    _log.info("Calibrating on %d samples", len(calibrating))
    quantizer = Quantizer(job.model, calibrating)
    nodes = _nodes_to_quantize(job, quantizer)
    checked = _for_check(held_out, calibrating)
    if job.model.original is not None and job.options.verify:  # Only this shows a wrong pass.
        convert(replace(job, samples=checked, options=replace(job.options, max_error=None)))
    for share in _SHARES_OF_LIMIT:
        kept = [] if limit is None else _sensitive(quantizer, nodes, cases, limit * share)
        if not (chosen := _without(nodes, kept)):
            break
        content = (proto := quantizer.quantize(chosen)).SerializeToString()
        engine = convert(quantized := _quantized_job(job, content, checked))
        assert engine.report is not None
        _log.info("Comparing with the float model")
        device = engine.report.accuracy and engine.report.accuracy.device
        found = distances(engine.run if device else _on_cpu(quantized), cases)
        if limit is None and job.options.verify:
            refuse_gross_errors(quantizer.prepared, proto, chosen, cases, found)
        if limit is None or all(each.max_abs <= limit for each in found):
            counts = len(calibrating), len(held_out)
            int8 = Int8Report(*counts, device or None, tuple(chosen), tuple(kept), found)
            engine.report, engine.quantized_model = replace(engine.report, int8=int8), content
            costly = about_large_errors(found) if limit is None else None
            return _warned(_warned(engine, costly), _why_not_faster(engine.report))
    engine = convert(replace(job, samples=checked))
    return _warned(engine, "No node can be in INT8 within --max-error, so this is a float engine.")


def _on_cpu(job: Job) -> Callable[[Arrays], Arrays]:
    """Only the replay shows what a 16-bit precision adds."""
    return steps.lower(job).replay if job.options.settings.precision else _reference(job.model)


def _divided(job: Job) -> tuple[list[Arrays], list[Arrays]]:
    """The samples to calibrate on, and those to measure on."""
    samples = _batches(job) if len(job.samples) == 1 else list(job.samples)
    if len(samples) < 2:
        raise UsageError(
            "--int8 needs samples of real inputs: at least 2, and better 100. Add --inputs with a "
            "folder of .npy or .npz files, or with one file that holds a batch of them."
        )
    for number, sample in enumerate(samples, 1):
        for name, array in sample.items():
            if dtypes.is_float(array.dtype) and not (array < np.inf).all():  # A mask may be -inf.
                raise UsageError(f"In sample {number}, '{name}' holds a NaN or infinity.")
    requests = job.options.profiles
    for request, share in zip(
        requests, share_out_samples(job.model, requests, samples), strict=True
    ):
        InputAxes(job.model.graph.inputs, request, share)  # Refuses those that do not fit.
    step = max(min(_HELD_OUT, len(samples)), len(samples) // _MOST_HELD_OUT)
    return [each for n, each in enumerate(samples, 1) if n % step], samples[step - 1 :: step]


def _batches(job: Job) -> list[Arrays]:
    """The one sample, cut along its first axis into the smallest batches that the engine takes."""
    sample, request, sizes = job.samples[0], job.options.profiles[0], set()
    for declared in job.model.graph.inputs:
        if not declared.shape or sample[declared.name].ndim != len(declared.shape):
            return [sample]
        wished = request.min.get(declared.name, (None,))[0] or 1
        first = declared.shape[0]
        sizes.add((len(sample[declared.name]), first if isinstance(first, int) else wished))
    if len(sizes) != 1:
        return [sample]
    count, batch = sizes.pop()
    starts = range(0, count - batch + 1, batch or 1)
    return [{name: x[start : start + batch] for name, x in sample.items()} for start in starts]


def _for_check(held_out: Sequence[Arrays], others: Sequence[Arrays]) -> list[Arrays]:
    """A few, which still span the shapes of all."""
    samples, picked = [*held_out, *others], set(range(min(_CHECKED, len(held_out))))
    for name, first in samples[0].items():
        is_sizes = first.dtype.kind == "i" and first.ndim <= 1
        rows = [(*s[name].shape, *islice(s[name].flat, 8 * is_sizes)) for s in samples]
        for sizes in zip(*rows, strict=False):
            picked |= {sizes.index(min(sizes)), sizes.index(max(sizes))}
    return [samples[index] for index in sorted(picked)]


def _reference(model: Model) -> Callable[[Arrays], Arrays]:
    try:
        return Reference(model).run
    except ReferenceFailure as failure:
        raise ConversionError(f"--int8 must run the model, and {failure}") from None


def _nodes_to_quantize(job: Job, quantizer: Quantizer) -> list[str]:
    steps.check_keep_fp32(job)
    patterns = job.options.settings.keep_fp32
    kept = {n.label for n in read_model(quantizer.prepared).graph.nodes if is_named(n, patterns)}
    if not (nodes := [node for node in quantizer.nodes if node not in kept]):
        raise UsageError(
            "--int8 finds nothing to quantize: it takes the main graph's Conv, Gemm and MatMul "
            "nodes that have constant weights and finite inputs, and are not in --keep-fp32."
        )
    return nodes


def _sensitive(
    quantizer: Quantizer, nodes: list[str], cases: Sequence[Case], limit: float
) -> list[str]:
    """As few nodes as bring the outputs within `limit` if they stay in float."""

    def suffice(kept: Sequence[str]) -> bool:
        _log.info("Meeting --max-error: trying %d of %d nodes in float", len(kept), len(nodes))
        model = read_model(quantizer.quantize(_without(nodes, kept)))
        return is_within(_reference(model), cases, limit)

    return [] if suffice([]) else fewest(nodes, suffice)


def _without(nodes: Sequence[str], kept: Sequence[str]) -> list[str]:
    in_float = set(kept)
    return [node for node in nodes if node not in in_float]


def _quantized_job(job: Job, content: bytes, samples: Sequence[Arrays]) -> Job:
    """Its check is against the quantized model, so --max-error says nothing there."""
    model = load_model(content)
    model = replace(
        model,
        changes={**job.model.changes, **model.changes},
        skipped_passes=job.model.skipped_passes,
        updates_cache_in_place=job.model.updates_cache_in_place,
    )
    patterns = job.options.settings.keep_fp32
    left = [each for each in patterns if any(is_named(node, [each]) for node in model.all_nodes())]
    options = replace(job.options.with_settings(keep_fp32=tuple(left)), max_error=None)
    return replace(job, model=model, samples=samples, options=options)


def _why_not_faster(report: Report) -> str | None:
    picks = [pick for pick in report.picks if pick.choice == QUANTIZATION]
    if any(pick.form == "native" for pick in picks):
        return None
    text = (
        "This engine has no INT8 layer, so it will not be faster than the float model with --fp16."
    )
    if any(pick.reason == NO_INT8_CONVOLUTIONS for pick in picks):
        return f"{text} {report.tensorrt} cannot build INT8 convolutions."
    if any("native" in pick.alternatives for pick in picks):
        return f"{text} To time INT8 layers on your GPU, add --quantization native."
    return text


def _warned(engine: Engine, text: str | None) -> Engine:
    if text is not None and engine.report is not None:
        engine.report = replace(engine.report, notes=(*engine.report.notes, Note(text, ())))
    return engine
