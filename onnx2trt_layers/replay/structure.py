"""Reads a network's layers once: who produces each tensor, and what each loop contains."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from onnx2trt_layers.network import DType, dtypes
from onnx2trt_layers.replay.chains import POINTWISE
from onnx2trt_layers.replay.kernel import kernels

_BOUNDARY_CLASSES = {
    "ASSERTION": "IAssertionLayer",
    "CONDITION": "IConditionLayer",
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
    "TRIP_LIMIT": "ITripLimitLayer",
    "RECURRENCE": "IRecurrenceLayer",
    "ITERATOR": "IIteratorLayer",
    "LOOP_OUTPUT": "ILoopOutputLayer",
}


@dataclass(frozen=True)
class Step:
    kind: str
    name: str
    layer: Any
    #: Tensor names; "" for an input that is not set.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def owner(self) -> str:
        """The name of the conditional or loop that a boundary layer belongs to."""
        owner = self.layer.conditional if self.kind.startswith("CONDITION") else self.layer.loop
        return str(owner.name)

    @property
    def function(self) -> str:
        """Which function an activation, pooling, unary or reduce layer applies."""
        if self.kind in ("ACTIVATION", "POOLING"):
            return str(self.layer.type.name)
        return str(self.layer.op.name) if self.kind in ("UNARY", "REDUCE") else ""


@dataclass
class Loop:
    count: str = ""
    condition: str = ""
    recurrences: list[Step] = field(default_factory=list)
    iterators: list[Step] = field(default_factory=list)
    outputs: list[Step] = field(default_factory=list)
    #: The tensors that change from trip to trip.
    varying: set[str] = field(default_factory=set)


class Structure:
    def __init__(self, trt: Any, definition: Any) -> None:
        self._definition = definition  # The layers live only as long as it does.
        self.dtypes: dict[str, DType] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        names = [self._note(definition.get_input(i)) for i in range(definition.num_inputs)]
        self.inputs = {name: self.shapes[name] for name in names}
        self.outputs = [definition.get_output(i).name for i in range(definition.num_outputs)]
        self.steps = [
            self._step(trt, definition.get_layer(i)) for i in range(definition.num_layers)
        ]
        self.producers = {name: step for step in self.steps for name in step.outputs}
        self.reads = [name for step in self.steps for name in step.inputs if name]
        self.conditions = {step.owner: step.inputs[0] for step in self._of_kind("CONDITION")}
        self.loops = self._find_loops()
        #: The tensors that change from trip to trip of some loop.
        self.varying = set[str]().union(*(loop.varying for loop in self.loops.values()))
        self.assertions = [s for s in self._of_kind("ASSERTION") if s.inputs[0] not in self.varying]
        #: Those that a few pointwise layers alone read, and no more often than they are computed.
        self.only_read_pointwise = {x for x, n in Counter(self.reads).items() if n <= 3}.difference(
            name
            for step in self.steps
            for name in step.inputs
            if step.kind not in POINTWISE
            or (step.outputs[0] in self.varying) != (name in self.varying)
        )

    def _note(self, tensor: Any) -> str:
        self.dtypes[tensor.name] = dtypes.from_tensorrt(tensor.dtype)
        self.shapes[tensor.name] = tuple(tensor.shape)
        return str(tensor.name)

    def _step(self, trt: Any, layer: Any) -> Step:
        kind = trt.ILayer.type.fget(layer).name
        kernel = kernels().get(kind)
        if layer_class := (kernel.layer_class if kernel else _BOUNDARY_CLASSES.get(kind)):
            layer.__class__ = getattr(trt, layer_class)  # TensorRT's way to reach the attributes.
        fed = (layer.get_input(i) for i in range(layer.num_inputs))
        inputs = tuple("" if tensor is None else tensor.name for tensor in fed)
        outputs = tuple(self._note(layer.get_output(i)) for i in range(layer.num_outputs))
        return Step(kind, layer.name, layer, inputs, outputs)

    def _of_kind(self, kind: str) -> list[Step]:
        return [step for step in self.steps if step.kind == kind]

    def _find_loops(self) -> dict[str, Loop]:
        loops: defaultdict[str, Loop] = defaultdict(Loop)
        for step in self.steps:
            match step.kind:
                case "TRIP_LIMIT" if step.layer.kind.name == "COUNT":
                    loops[step.owner].count = step.inputs[0]
                case "TRIP_LIMIT":
                    loops[step.owner].condition = step.inputs[0]
                case "RECURRENCE":
                    loops[step.owner].recurrences.append(step)
                case "ITERATOR":
                    loops[step.owner].iterators.append(step)
                case "LOOP_OUTPUT":
                    loops[step.owner].outputs.append(step)
        for loop in loops.values():
            ends = {step.name for step in loop.outputs}
            loop.varying = self._downstream([*loop.recurrences, *loop.iterators], ends, loops)
        return dict(loops)

    def _downstream(self, starts: list[Step], ends: set[str], loops: dict[str, Loop]) -> set[str]:
        """The tensors that depend on `starts`, up to the layers whose name is in `ends`."""
        if not starts:
            return set()
        readers = defaultdict(list)
        for step in self.steps:
            for name in step.inputs:
                readers[name].append(step)
            if step.kind == "CONDITIONAL_OUTPUT":
                readers[self.conditions[step.owner]].append(step)
        for loop in loops.values():
            for name in (loop.count, loop.condition):
                readers[name] += loop.outputs
        found: set[str] = set()
        pending = list(starts)
        while pending:
            step = pending.pop()
            if step.name not in ends:
                fresh = set(step.outputs) - found
                found |= fresh
                pending += [reader for name in fresh for reader in readers[name]]
        return found
