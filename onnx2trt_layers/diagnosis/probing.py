"""Compares the tensors between a model's nodes with the reference's, by making them outputs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from onnx2trt_layers.accuracy.inputs.sample_set import Sample
from onnx2trt_layers.accuracy.reference.fixed_noise import is_random, with_fixed_noise
from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy.subjects import Built, Replayed
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.accuracy.verdict.trial import Judge, Trial
from onnx2trt_layers.accuracy_report import OutputError
from onnx2trt_layers.compiler.lowered import Lowered, after_failed_build
from onnx2trt_layers.compiler.searches import quietly
from onnx2trt_layers.compiler.stages.planning import lower_again
from onnx2trt_layers.diagnosis.parts import value_info, varying_nodes
from onnx2trt_layers.errors import BuildFailure
from onnx2trt_layers.frontend.graph import Declared, Model, Node
from onnx2trt_layers.frontend.protos import copy_of
from onnx2trt_layers.limits import MAX_RANK
from onnx2trt_layers.network import Array, DType, Size, dims, dtypes
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.passes.remove_dead_nodes import without_dead_nodes

#: What one run may hold as outputs. The reference and each noisy replay keep a copy of them.
MAX_ELEMENTS, MAX_TENSORS = 2**25, 400
#: Stands for a size that only running the model would tell.
_UNKNOWN_SIZE = 64

Arrays = Mapping[str, Array]
#: Builds a network and runs it on the inputs.
RunEngine = Callable[[Lowered, Arrays], Arrays]


@dataclass(frozen=True)
class Tensor:
    name: str
    node: Node
    dtype: DType
    elements: int


def run_on_gpu(lowered: Lowered, feeds: Arrays) -> Arrays:
    with quietly():
        plan = lowered.build()
    return Built(lowered, plan).runs(feeds)[-1].tensors


def can_be_output(dtype: DType, shape: Sequence[Size]) -> bool:
    """Of an engine, and of onnxruntime too."""
    floats = (dtypes.FLOAT64, dtypes.FLOAT32, *dtypes.HALVES)
    return len(shape) <= MAX_RANK and (dtype.kind in "biu" or dtype in floats)


def spread(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """As many as one run may hold, evenly spaced, and always the last."""
    for step in range(max(math.ceil(len(tensors) / MAX_TENSORS), 1), len(tensors)):
        chosen = tensors[::-step][::-1]
        if sum(tensor.elements for tensor in chosen) <= MAX_ELEMENTS:
            return chosen
    return tensors[-1:]


def batches(tensors: Sequence[Tensor], elements: int) -> list[list[Tensor]]:
    """All of them, in runs that each hold up to so many `elements`."""
    runs: list[list[Tensor]] = []
    room = 0
    for tensor in tensors:
        if not runs or tensor.elements > room or len(runs[-1]) == MAX_TENSORS:
            runs.append([])
            room = elements
        runs[-1].append(tensor)
        room -= tensor.elements
    return runs


class Prober:
    """One conversion on one set of inputs. It probes the replay, or with `engine` real engines."""

    def __init__(
        self,
        model: Model,
        lowered: Lowered,
        feeds: Arrays,
        engine: RunEngine | None = None,
        attempt: Attempt | None = None,
    ) -> None:
        self._model = with_fixed_noise(model) if is_random(model) else model
        self._lowered, self._feeds, self._engine = lowered, feeds, engine
        self._attempt = attempt or lowered.net.attempt
        self.graph = self._model.graph
        #: What can be probed, in the graph's order.
        self.tensors = {tensor.name: tensor for tensor in self._tensors()}

    def _tensors(self) -> Iterator[Tensor]:
        known, value_of = (
            self._lowered.net.facts.tensors,
            dims.Evaluator(self._lowered.axes.point_of(self._feeds)),
        )
        outputs = {declared.name for declared in self.graph.outputs}
        if (original := self._model.original) is not None:  # The reference may have no others.
            shared = outputs.union(*(node.output for node in original.proto.graph.node))
            known = {name: known[name] for name in shared & known.keys()}
        # No kernel computes constants and sizes, and as outputs they only trouble the builder.
        for node in varying_nodes(self.graph) if self._engine else self.graph.nodes:
            for name in filter(known.__contains__, node.outputs):
                dtype, shape = known[name]
                may_be_size = len(shape) <= 1 and not dtypes.is_float(dtype)
                is_idle = not node.reads or (self._engine is not None and may_be_size)
                if can_be_output(dtype, shape) and (name in outputs or not is_idle):
                    sizes = (_UNKNOWN_SIZE if n is None else n for n in map(value_of, shape))
                    yield Tensor(name, node, dtype, math.prod(sizes))

    def measure(
        self, tensors: Sequence[Tensor], tolerance: Tolerance, *, alone: bool = False
    ) -> dict[str, OutputError]:
        """Judges `tensors`. They join the model's outputs, or if `alone` take their place."""
        model, feeds = self._with_outputs(tensors, alone), self._feeds
        probe, reference = self._lower(model), Reference(model)
        judge = partial(
            Trial, Judge(probe, reference, tolerance), Sample(feeds, reference.run(feeds))
        )
        (run,) = Replayed(probe).runs(feeds)
        errors = judge(on_gpu=False).judge(*run)
        if self._engine is not None:
            try:
                ran = judge(on_gpu=True).judge(self._engine(probe, feeds), lambda names: None)
            except BuildFailure:
                if (second_try := after_failed_build(self._attempt, probe)) is None:
                    raise
                self._attempt = second_try
                return self.measure(tensors, tolerance, alone=alone)
            # Where the network itself departs from the reference, the engine is right to follow.
            errors = {
                x: replace(ran[x], passed=ran[x].passed or not errors[x].passed)
                for x in ran.keys() & errors
            }
        return {tensor.name: errors[tensor.name] for tensor in tensors}

    def _with_outputs(self, tensors: Sequence[Tensor], alone: bool) -> Model:
        outputs = {} if alone else {declared.name: declared for declared in self.graph.outputs}
        for tensor in tensors:
            outputs.setdefault(tensor.name, Declared(tensor.name, tensor.dtype))
        proto = copy_of(self._model.proto)
        del proto.graph.output[:]
        proto.graph.output.extend(value_info(Declared(n, d.dtype)) for n, d in outputs.items())
        graph = without_dead_nodes(replace(self.graph, outputs=tuple(outputs.values())))
        return replace(self._model, graph=graph, proto=proto)

    def _lower(self, model: Model) -> Lowered:
        with quietly():
            return lower_again(self._lowered, model, self._attempt)
