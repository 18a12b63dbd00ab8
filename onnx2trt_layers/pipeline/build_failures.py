"""Narrows a failed build or a crash down to one node, by building parts of the model."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

from onnx2trt_layers.compiler.searches import quietly
from onnx2trt_layers.diagnosis import parts
from onnx2trt_layers.diagnosis.isolation import Crash, isolated
from onnx2trt_layers.diagnosis.probing import can_be_output
from onnx2trt_layers.errors import BuildFailure, Error, Refusal
from onnx2trt_layers.files import Destination, write_files
from onnx2trt_layers.frontend.graph import Declared, Model, Node
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.limits import MAX_SEARCH_SECONDS
from onnx2trt_layers.lowering.model_io import main_scope
from onnx2trt_layers.lowering.precision import is_named
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.lowering.scope import Item
from onnx2trt_layers.lowering.walk import Walk
from onnx2trt_layers.network import Value
from onnx2trt_layers.passes.order import load_model
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.options import Options
from onnx2trt_layers.runtime.profiles import ShapeRequest
from onnx2trt_layers.shapes.input_axes import InputAxes

_log = logging.getLogger(__name__)
_HINT = "Change the node or its converter; --reduce out.onnx writes a small model that fails alike"

#: Calls a function with the job: in this process, or in a child.
WithJob = Callable[[Callable[[Job], Any]], Any]


@dataclass(frozen=True)
class _Part:
    """Some nodes of the model, by their positions."""

    positions: tuple[int, ...]
    #: Tensors that become inputs. A part that has them is tried without the user's shapes.
    cuts: Mapping[str, Declared] = field(default_factory=dict)

    def of(self, model: Model) -> Model:
        return parts.part_of(model, [model.graph.nodes[i] for i in self.positions], self.cuts)


class Bisection:
    def __init__(self, model: Model, with_job: WithJob) -> None:
        self._model, self._with_job = model, with_job
        self._nodes = parts.varying_nodes(model.graph)
        self._positions = {node: index for index, node in enumerate(model.graph.nodes)}
        self._deadline = time.monotonic() + MAX_SEARCH_SECONDS

    @classmethod
    def here(cls, job: Job) -> "Bisection":
        return cls(job.model, lambda function: function(job))

    @classmethod
    def in_children(cls, path: Path, options: Callable[[], Options]) -> "Bisection":
        """`options` is called in each child, as the functions of a plugin do not pickle."""
        chosen = options()
        model = load_model(
            path, external_data=chosen.external_data, passes=chosen.passes, skip=chosen.skip_passes
        )
        return cls(model, lambda function: isolated(partial(_in_child, path, options, function)))

    def fails_whole(self) -> bool:
        _log.info("Looking for the node at fault")
        return self._fails(self._nodes)

    def blame(self, what_happened: str) -> BuildFailure:
        """Names the first node with which the beginning of the model no longer builds."""
        _log.info("Looking for the node at fault")
        what_happened = what_happened.rstrip(".")
        good, bad = 0, len(self._nodes)
        while bad - good > 1 and self._has_time():
            middle = (good + bad) // 2
            good, bad = (good, middle) if self._fails(self._nodes[:middle]) else (middle, bad)
        if not bad:
            return BuildFailure(f"{what_happened}.")
        first, last = self._nodes[good], self._nodes[bad - 1]
        if first is last:
            where = f"It fails at node '{last.label}' ({last.operator}); those before it build"
            refusals = [Refusal(last.label, last.operator, what_happened, _HINT)]
        else:
            where = f"It fails between the nodes '{first.label}' and '{last.label}'; time ran out"
            refusals = []
        failure = BuildFailure(f"{what_happened}.\n  {where}. {_HINT}.", refusals)
        failure.failing_nodes = bad
        return failure

    def write_reduced(self, failure: BuildFailure, place: Destination) -> None:
        """Writes the fewest nodes that were found to fail, and says so in a note on `failure`."""
        _log.info("Reducing the model")
        self._deadline = time.monotonic() + MAX_SEARCH_SECONDS
        part = self._reduced(self._nodes[: failure.failing_nodes]).of(self._model)
        write_files({place: parts.serialized(part)})
        kept, of = len(part.graph.nodes), len(self._model.graph.nodes)
        failure.add_note(f"Wrote {place.path}, with {kept} of the {of} nodes.")

    def _reduced(self, beginning: list[Node]) -> _Part:
        *before, culprit = beginning
        cuts: dict[str, Declared] = {}
        with suppress(Crash):
            cuts = self._with_job(partial(_cuts, self._part(before)))
        sources = set(parts.with_sources(self._model.graph, [culprit]))
        tails = (
            nodes[-(2**power) :]
            for nodes in ([node for node in beginning if node in sources], beginning)
            for power in range((len(nodes) - 1).bit_length() + 1)
        )
        nodes = next((t for t in tails if cuts and self._has_time() and self._fails(t, cuts)), None)
        if nodes is None:
            return self._part(beginning)
        for node in nodes[:-1]:
            rest = [other for other in nodes if other is not node]
            if self._has_time() and self._fails(rest, cuts):
                nodes = rest
        return self._part(nodes, cuts)

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _part(self, nodes: Sequence[Node], cuts: Mapping[str, Declared] | None = None) -> _Part:
        return _Part(tuple(self._positions[node] for node in nodes), cuts or {})

    def _fails(self, nodes: Sequence[Node], cuts: Mapping[str, Declared] | None = None) -> bool:
        try:
            return bool(self._with_job(partial(_fails_to_build, self._part(nodes, cuts))))
        except Crash:
            return True


def _in_child(path: Path, options: Callable[[], Options], function: Callable[[Job], Any]) -> Any:
    with quietly():
        return function(steps.load(path, options()))


def _fails_to_build(part: _Part, job: Job) -> bool:
    """A part that is refused tells nothing, and counts as building."""
    model = part.of(job.model)
    with quietly():
        try:
            if not part.cuts:  # Not all that passes between nodes can be an output.
                items = _items(_job_for(job, model))
                outputs = tuple(
                    output
                    for output in model.graph.outputs
                    if output.name not in items or _is_plain(items[output.name])
                )
                model = replace(model, graph=replace(model.graph, outputs=outputs))
            if model.graph.outputs:
                steps.build(_job_for(job, model, keep_shapes=not part.cuts))
        except Error as error:
            return isinstance(error, BuildFailure)
    return False


def _cuts(part: _Part, job: Job) -> dict[str, Declared]:
    """The tensors in `part` that an input could stand for."""
    model = part.of(job.model)
    model = replace(model, graph=replace(model.graph, inputs=job.model.graph.inputs))
    items: dict[str, Item] = {}
    with quietly(), suppress(Error):
        items = _items(_job_for(job, model))
    return {
        name: Declared(name, v.dtype, tuple(n if isinstance(n, int) else repr(n) for n in v.shape))
        for name, v in items.items()
        if _is_plain(v) and v.known is None
    }


def _items(job: Job) -> dict[str, Item]:
    """What the model's names hold, as far as a single network gets."""
    model, net = job.model, new_network(job.target, job.attempt)
    axes = InputAxes(model.graph.inputs, job.options.profiles[0], job.samples)
    scope = main_scope(net, model, axes.shapes)
    with suppress(Refused):
        Walk(net, model).lower_main(scope)
    return scope.items


def _is_plain(item: Item) -> TypeGuard[Value]:
    return isinstance(item, Value) and can_be_output(item.dtype, item.shape)


def _job_for(job: Job, model: Model, *, keep_shapes: bool = True) -> Job:
    """The job for a part, less the options that name what the part lacks."""
    names = {declared.name for declared in model.graph.inputs if keep_shapes}

    def kept(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: item for name, item in by_name.items() if name in names}

    options, nodes = job.options, list(model.graph.all_nodes())
    patterns = [p for p in options.settings.keep_fp32 if any(is_named(n, [p]) for n in nodes)]
    options = replace(
        options,
        profiles=tuple(ShapeRequest(*map(kept, request)) for request in options.profiles),
        settings=replace(options.settings, keep_fp32=tuple(patterns)),
    )
    samples = list(map(kept, job.samples)) if keep_shapes else []
    return replace(job, model=model, samples=samples, options=options)
