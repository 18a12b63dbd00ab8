"""Lowers a model as one network if it can be, and otherwise in stages."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from onnx2trt_layers.engine.axes import InputAxes, Point, evaluate
from onnx2trt_layers.engine.profiles import Profile, Range, ShapeRequest
from onnx2trt_layers.engine.signature import Signature
from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.decisions import Decisions, is_product, with_split_operands
from onnx2trt_layers.frontend.graph import Declared, Graph, Model, Node
from onnx2trt_layers.frontend.masking import selected_rows, without_masks
from onnx2trt_layers.frontend.padded import data_tensors, is_measure
from onnx2trt_layers.layers.quantized_values import known_scaled
from onnx2trt_layers.limits import MAX_RANK
from onnx2trt_layers.lowered import Lowered, lower
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.network import Array, Dim, dtypes
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.stages import bounds
from onnx2trt_layers.stages.partition import Part, partition
from onnx2trt_layers.stages.program import Bound, Compute, Measure, OutOfBounds, Step
from onnx2trt_layers.stages.staged import Staged
from onnx2trt_layers.stages.survey import Survey

_log = logging.getLogger(__name__)

Samples = Sequence[Mapping[str, Array]]


def lower_in_stages(
    trt: Any,
    model: Model,
    request: ShapeRequest | None = None,
    samples: Samples = (),
    *,
    settings: Settings | None = None,
    constants: Mapping[str, Array] | None = None,
) -> Lowered:
    """As `lower`. `request` may also name sizes that depend on data, to set their bounds."""
    request, settings = request or ShapeRequest.of(), settings or Settings()
    inputs = {declared.name for declared in model.graph.inputs}
    of_inputs = bounds.only(request, inputs)
    try:
        lowered = lower(trt, model, of_inputs, samples, settings=settings, constants=constants)
    except Refused as refused:
        if refused.invalid:
            raise
        failure = refused.with_traceback(None)
    else:
        InputAxes(model.graph.inputs, request)  # Any other name is a mistake.
        return lowered
    planner = _Planner(trt, _with_constants(model, constants or {}), samples, settings)
    return planner.lower(request, failure)


def _with_constants(model: Model, constants: Mapping[str, Array]) -> Model:
    graph = model.graph
    stored = graph.initializers | {name: partial(np.asarray, a) for name, a in constants.items()}
    inputs = tuple(declared for declared in graph.inputs if declared.name not in constants)
    return replace(model, graph=replace(graph, inputs=inputs, initializers=stored))


@dataclass
class _Planner:
    trt: Any
    model: Model
    samples: Samples
    settings: Settings

    def lower(self, request: ShapeRequest, failure: Refused) -> Lowered:
        _log.info("Looking for sizes that depend on data")
        survey = self._survey(request)
        if (dense := without_masks(self.model.graph, survey.value)) is not None:
            self.model = replace(self.model, graph=dense)
            survey = self._survey(request)
        elif survey.graph.nodes == self.model.graph.nodes:
            raise failure
        if not survey.foreign and not any(map(is_measure, survey.graph.nodes)):
            return self._lower(survey.graph, request, self.samples)
        staged = self._stage(survey, request)
        try:
            for feeds in self.samples:
                staged.check_sizes(feeds)
        except OutOfBounds as error:  # Ranges that are left open cover the samples.
            end, name = "max" if error.size > error.bound.max else "min", error.bound.name
            if name in getattr(request, end):
                raise
            wider = {**getattr(request, end), name: (error.size * 2,)}
            return self.lower(request._replace(**{end: wider}), failure)
        return staged

    def _survey(self, request: ShapeRequest) -> Survey:
        inputs = self.model.graph.inputs
        axes = InputAxes(inputs, bounds.only(request, [d.name for d in inputs]), self.samples)
        return Survey(self.trt, self.model, axes, self.settings, request.min)

    def _lower(self, graph: Graph, request: ShapeRequest, samples: Samples = ()) -> Lowered:
        model = replace(self.model, graph=graph)
        return lower(self.trt, model, request, samples, settings=self.settings)

    def _stage(self, survey: Survey, request: ShapeRequest) -> Staged:
        graph = survey.graph
        used = {name for node in graph.nodes for name in node.reads}
        rulers = {name: ruler for name, ruler in survey.rulers.items() if name in used}
        on_host = {node: node.inputs for node in graph.nodes if is_measure(node)}
        on_host |= {n: survey.foreign[n].inputs for n in graph.nodes if n in survey.foreign}
        declared = {output.name: output for output in graph.outputs}
        read = {name: Declared(name) for names in on_host.values() for name in names}
        opened = replace(
            graph,
            inputs=(*graph.inputs, *map(bounds.declare, rulers, rulers.values())),
            outputs=tuple((read | declared).values()),
            nodes=tuple(node for node in graph.nodes if not is_measure(node)),
        )
        whole = self._lower(opened, bounds.for_rulers(request, rulers), self.samples)
        ends = bounds.widen_counts(whole, rulers)
        limits = {name: bounds.bound_of(name, ruler, whole, ends) for name, ruler in rulers.items()}
        passable = {
            n for n, (_, shape) in whole.net.facts.tensors.items() if len(shape) <= MAX_RANK
        }
        steps: list[Step] = []
        engines, foreign = {}, {}
        parts = partition(graph, on_host, passable, whole.profile.values)
        witnesses, exact = _decisions(graph, whole, [p for p in parts if isinstance(p, Part)])
        for position, part in enumerate(parts):
            if isinstance(part, Part):
                engines[position] = self._lower_part(part, whole, ends, exact)
                steps.append(Compute("engine", tuple(part.inputs), tuple(part.outputs)))
            elif part in survey.foreign:
                foreign[position] = survey.foreign[part].model
                steps.append(Compute("onnxruntime", on_host[part], part.outputs))
                _note_foreign(whole, part, survey)
            else:
                steps.append(Measure(part.inputs[0], tuple(limits[name] for name in part.outputs)))
        if not engines:
            raise ConversionError("No node is left for TensorRT. Run the model in onnxruntime.")
        whole.net.facts.rates = survey.rates
        _note_stages(whole, len(engines), list(limits.values()))
        inputs = {declared.name for declared in graph.inputs}
        outputs = {port.name: port for port in whole.signature.outputs}
        signature = Signature(
            tuple(port for port in whole.signature.inputs if port.name in inputs),
            tuple(outputs[name] for name in declared),
        )
        profile = Profile(
            {name: shapes for name, shapes in whole.profile.shapes.items() if name in inputs},
            whole.profile.values
            | {b.name: Range((b.min,), (b.opt,), (b.max,)) for b in limits.values()},
        )
        probes = _distinct_probes(whole, inputs)
        return Staged(
            self.model, whole.net, signature, whole.axes, profile, ends, probes, {},
            steps=tuple(steps), engines=engines, foreign=foreign, witnesses=witnesses,
        )  # fmt: skip

    def _lower_part(
        self, part: Part, whole: Lowered, ends: Sequence[Point], exact: set[Node]
    ) -> Lowered:
        inputs, labels = [], dict[Dim, str]()
        ranges: dict[str, Range] = {}
        for name in part.inputs:
            dtype, shape = whole.net.facts.tensors[name]
            axes = (
                n if isinstance(n, int) else labels.setdefault(n, f"axis{len(labels)}")
                for n in shape
            )
            inputs.append(Declared(name, dtype, tuple(axes)))
            spans = [span for size in shape if (span := bounds.span(size, ends))]
            if name in whole.profile.values:
                ranges[name] = whole.profile.values[name]
            elif shape and len(spans) == len(shape):
                ranges[name] = Range(*zip(*spans, strict=True))
        declared = {output.name: output for output in self.model.graph.outputs}
        outputs = tuple(declared.get(name, Declared(name)) for name in part.outputs)
        nodes, settings = part.nodes, self.settings
        if not exact.isdisjoint(nodes):
            whole.net.note("What is rounded to make a size is computed in full FP32, without TF32.")
            nodes = [each for node in nodes for each in _exactly(node, whole, exact)]
            settings = replace(settings, precision=None)
        graph = Graph(tuple(inputs), outputs, tuple(nodes), self.model.graph.initializers)
        request = ShapeRequest.matching(Profile(ranges))
        return lower(self.trt, replace(self.model, graph=graph), request, settings=settings)


def _decisions(
    graph: Graph, whole: Lowered, parts: Sequence[Part]
) -> tuple[tuple[str, ...], set[Node]]:
    """Makes the witnesses outputs of their engines. Gives them, and the nodes to keep exact."""
    data = data_tensors(graph, (declared.name for declared in graph.inputs))
    makers = {name: part for part in parts for node in part.nodes for name in node.outputs}
    types = {name: dtype for name, (dtype, _) in whole.net.facts.tensors.items()}
    floats = {n for n in data & makers.keys() & types.keys() if dtypes.is_float(types[n])}
    decisions = Decisions(graph, floats)
    rows = selected_rows(graph)
    witnesses = [n for n in decisions.witnesses() if n not in rows and types[n].kind == "f"]
    for name in witnesses:
        if name not in makers[name].outputs:
            makers[name].outputs.append(name)
    return tuple(witnesses), decisions.rounded_to_sizes()


def _exactly(node: Node, whole: Lowered, exact: set[Node]) -> list[Node]:
    facts = whole.net.facts
    if (
        node not in exact
        or not is_product(node)
        or facts.tensors[node.outputs[0]][0] != dtypes.FLOAT32
    ):
        return [node]
    operands = (facts.deferred.get(name) for name in node.inputs)
    is_quantized = any(value is not None and known_scaled(value) for value in operands)
    return [node] if is_quantized else with_split_operands(node)


def _distinct_probes(whole: Lowered, inputs: set[str]) -> list[Point]:
    """Those that differ in more than their rulers."""
    sizes = {name: whole.axes.values.get(name, whole.axes.shapes[name]) for name in inputs}
    found = [evaluate(sizes, point) for point in whole.probes]
    return [point for i, point in enumerate(whole.probes) if found[i] not in found[:i]]


def _note_foreign(whole: Lowered, node: Node, survey: Survey) -> None:
    foreign = survey.foreign[node]
    with whole.net.labelled(node.label):
        whole.net.note(f"{foreign.operator} runs in onnxruntime, on the CPU: {foreign.reason}.")


def _note_stages(whole: Lowered, engines: int, limits: Sequence[Bound]) -> None:
    whole.net.note(
        f"The file is a bundle of {engines} engine{'s' * (engines > 1)}, not a plain plan: "
        "open it with load_engine."
    )
    for bound in limits:
        whole.net.note(
            f"The size '{bound.name}' depends on data, and may be {bound.min} to {bound.max}. "
            f"Set another limit with --max-shapes '{bound.name}:N'."
        )
