"""Lowers a model as one network if it can be, and otherwise in stages."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onnx2trt_layers.compiler.lowered import Lowered, lower
from onnx2trt_layers.compiler.stages.assembly import assemble
from onnx2trt_layers.compiler.stages.cuts import Cuts
from onnx2trt_layers.errors import Invalid
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.lowering.model_io import lower_model
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.network import Array
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.internal_nodes import is_measure
from onnx2trt_layers.passes.masks_to_select import masks_to_select
from onnx2trt_layers.passes.order import MASKS_TO_SELECT, recorded, with_changes
from onnx2trt_layers.runtime.bundle_steps import OutOfBounds
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.shapes.input_axes import InputAxes
from onnx2trt_layers.shapes.shape_names import only
from onnx2trt_layers.target.target import Target

_log = logging.getLogger(__name__)

Samples = Sequence[Mapping[str, Array]]


def lower_in_stages(
    target: Target,
    model: Model,
    request: ShapeRequest | None = None,
    samples: Samples = (),
    attempt: Attempt | None = None,
    *,
    constants: Mapping[str, Array] | None = None,
) -> Lowered:
    """As `lower`. `request` may also name sizes that depend on data, to set their bounds."""
    request, attempt = request or ShapeRequest.of(), attempt or Attempt()
    inputs = {declared.name for declared in model.graph.inputs}
    of_inputs = only(request, inputs)
    try:
        lowered = lower(target, model, of_inputs, samples, attempt=attempt, constants=constants)
    except Refused as refused:
        if refused.invalid:
            raise
        failure = refused.with_traceback(None)
    else:
        if of_inputs != request:
            InputAxes(model.graph.inputs, request)  # It refuses the names that are not inputs.
        return lowered
    planner = _Planner(target, _with_constants(model, constants or {}), samples, attempt)
    return planner.lower(request, failure)


def _with_constants(model: Model, constants: Mapping[str, Array]) -> Model:
    graph = model.graph
    stored = graph.initializers | {name: partial(np.asarray, a) for name, a in constants.items()}
    inputs = tuple(declared for declared in graph.inputs if declared.name not in constants)
    return replace(model, graph=replace(graph, inputs=inputs, initializers=stored))


@dataclass
class _Planner:
    target: Target
    model: Model
    samples: Samples
    attempt: Attempt

    def lower(self, request: ShapeRequest, failure: Refused) -> Lowered:
        _log.debug("Looking for sizes that depend on data")
        cuts = self._find_cuts(request)
        if cuts.obstacles:
            raise _with_obstacles(failure, cuts)
        skips = MASKS_TO_SELECT in self.model.skipped_passes
        if not skips and (dense := masks_to_select(self.model.graph, cuts.value)) is not None:
            self.model = recorded(MASKS_TO_SELECT, self.model, replace(self.model, graph=dense))
            cuts = self._find_cuts(request)
        elif cuts.graph.nodes == self.model.graph.nodes:
            raise failure
        for name, labels in cuts.changes.items():
            self.model = with_changes(self.model, name, labels)
        if not cuts.fallbacks and not any(map(is_measure, cuts.graph.nodes)):
            model = replace(self.model, graph=cuts.graph)
            return lower(self.target, model, request, self.samples, attempt=self.attempt)
        staged = assemble(self.target, self.model, cuts, request, self.samples, self.attempt)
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

    def _find_cuts(self, request: ShapeRequest) -> Cuts:
        return find_cuts(self.target, self.model, request, self.samples, self.attempt)


def _with_obstacles(failure: Refused, cuts: Cuts) -> Refused:
    """The first walk blames the selections in control flow, which padding has no trouble with."""
    found = list(cuts.obstacles.values())
    needed = failure.needed_constants.union(*(each.needed_constants for each in found))
    kinds = {kind for each in found for kind in each.kinds} - {Invalid}
    return Refused([refusal for each in found for refusal in each.refusals], needed, kinds)


def find_cuts(
    target: Target, model: Model, request: ShapeRequest, samples: Samples, attempt: Attempt
) -> Cuts:
    inputs = model.graph.inputs
    axes = InputAxes(inputs, only(request, [d.name for d in inputs]), samples)
    return Cuts(target, model, axes, attempt, request)


def lower_again(lowered: Lowered, model: Model, attempt: Attempt) -> Lowered:
    """A variant of the model or its attempt, for the shape ranges that `lowered` has."""
    target = lowered.net.target
    if not lowered.is_staged:
        net = new_network(target, attempt)
        with suppress(Refused):  # The passes for stages may be all that it lacks.
            signature = lower_model(net, model, lowered.axes.shapes, lowered.constants)
            return replace(lowered, model=model, net=net, signature=signature)
    return lower_in_stages(target, model, ShapeRequest.matching(lowered.profile), (), attempt)
