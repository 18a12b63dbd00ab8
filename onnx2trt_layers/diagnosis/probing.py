"""Compares the tensors between a model's nodes with the reference's, by making them outputs."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import onnx

from onnx2trt_layers.accuracy.check import Trial
from onnx2trt_layers.accuracy.compare import Tolerance
from onnx2trt_layers.accuracy.reference import Reference
from onnx2trt_layers.accuracy.results import OutputError
from onnx2trt_layers.engine.runner import Runner
from onnx2trt_layers.engine.tensorrt import Plan
from onnx2trt_layers.frontend.graph import Declared, Model, Node
from onnx2trt_layers.frontend.passes import simplify
from onnx2trt_layers.frontend.protos import copy_of
from onnx2trt_layers.lowered import Lowered
from onnx2trt_layers.lowering.boundary import lower_model, main_scope
from onnx2trt_layers.lowering.walk import Walk
from onnx2trt_layers.network import Array, DType, Network, Size, Value, dims, dtypes, log
from onnx2trt_layers.network.builder import new_network
from onnx2trt_layers.network.network import MAX_RANK
from onnx2trt_layers.network.settings import Settings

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
    #: False for constants and sizes, which no kernel computes.
    computed: bool


def on_gpu(build: Callable[[Lowered], Plan]) -> RunEngine:
    def run(lowered: Lowered, feeds: Arrays) -> Arrays:
        with quietly():
            plan = build(lowered)
        return Runner(lowered.net.trt, plan).run(feeds)

    return run


@contextmanager
def quietly() -> Iterator[None]:
    """Keeps the steps of a trial, and what TensorRT prints of it, from the user."""
    thread = threading.get_ident()
    loggers = [logging.getLogger(f"onnx2trt_layers.{name}") for name in ("conversion", "lowered")]

    def is_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    for logger in loggers:
        logger.addFilter(is_elsewhere)
    try:
        with log.muted_stderr():
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_elsewhere)


def survey(net: Network, model: Model, shapes: Mapping[str, Sequence[Size]]) -> dict[str, Value]:
    """Lowers the model into `net`, and gives the values that could be outputs, by name."""
    scope = main_scope(net, model, shapes)
    Walk(net, model).lower_main(scope)
    return {
        name: item
        for name, item in scope.items.items()
        if isinstance(item, Value) and item.rank <= MAX_RANK and _is_exchangeable(item.dtype)
    }


def _is_exchangeable(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in (dtypes.FLOAT64, dtypes.FLOAT32, *dtypes.HALVES)


def spread(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """As many as one run may hold, evenly spaced, and always the last."""
    for step in range(max(math.ceil(len(tensors) / MAX_TENSORS), 1), len(tensors)):
        chosen = tensors[::-step][::-1]
        if sum(tensor.elements for tensor in chosen) <= MAX_ELEMENTS:
            return chosen
    return tensors[-1:]


class Prober:
    """One conversion on one set of inputs. It probes the replay, or with `engine` real engines."""

    def __init__(
        self,
        lowered: Lowered,
        feeds: Arrays,
        engine: RunEngine | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._lowered, self._engine = lowered, engine
        self._feeds = {**feeds, **lowered.constants}
        self._settings = settings or lowered.net.settings
        self.graph = lowered.model.graph
        #: What can be probed, in the graph's order.
        self.tensors = self._tensors()

    def _tensors(self) -> dict[str, Tensor]:
        values = survey(self._new_network(), self._lowered.model, self._lowered.axes.shapes)
        value_of = dims.Evaluator(self._point())
        tensors = {}
        for node in self.graph.nodes:
            for name in filter(values.__contains__, node.outputs):
                value = values[name]
                sizes = (_UNKNOWN_SIZE if n is None else n for n in map(value_of, value.shape))
                tensor = Tensor(name, node, value.dtype, math.prod(sizes), value.known is None)
                if tensor.computed or (node.reads and self._engine is None):
                    tensors[name] = tensor
        return tensors

    def _point(self) -> dict[dims.Symbol, int]:
        axes = self._lowered.axes
        fed = {
            size: length
            for name, shape in axes.shapes.items()
            for size, length in zip(shape, self._feeds[name].shape, strict=True)
        }
        return {axis.symbol: fed[axis.symbol.dim] for axis in axes.axes if axis.symbol.dim in fed}

    def _new_network(self) -> Network:
        return new_network(self._lowered.net.trt, self._settings)

    def measure(
        self, tensors: Sequence[Tensor], tolerance: Tolerance, *, alone: bool = False
    ) -> dict[str, OutputError]:
        """Judges `tensors`. They join the model's outputs, or if `alone` take their place."""
        probe = self._with_outputs(tensors, alone)
        expected = Reference(probe.model).run(self._feeds)
        feeds = {port.name: self._feeds[port.name] for port in probe.signature.inputs}
        trial = Trial(probe, feeds, {t.name: expected[t.name] for t in tensors}, tolerance)
        errors = trial.judge("replay", trial.replayed()).outputs
        if self._engine is not None:
            ran = trial.judge("engine", self._engine(probe, feeds)).outputs
            # Where the network itself departs from the reference, the engine is right to follow.
            errors = tuple(
                error if replayed.passed else replace(error, passed=True)
                for error, replayed in zip(ran, errors, strict=True)
            )
        return {error.name: error for error in errors}

    def _with_outputs(self, tensors: Sequence[Tensor], alone: bool) -> Lowered:
        lowered, net = self._lowered, self._new_network()
        outputs = {} if alone else {declared.name: declared for declared in self.graph.outputs}
        for tensor in tensors:
            outputs.setdefault(tensor.name, Declared(tensor.name, tensor.dtype))
        proto = copy_of(lowered.model.proto)
        del proto.graph.output[:]
        proto.graph.output.extend(value_info(Declared(n, d.dtype)) for n, d in outputs.items())
        graph = simplify(replace(self.graph, outputs=tuple(outputs.values())))
        model = replace(lowered.model, graph=graph, proto=proto)
        signature = lower_model(net, model, lowered.axes.shapes, lowered.constants)
        return replace(lowered, model=model, net=net, signature=signature)


def value_info(declared: Declared) -> onnx.ValueInfoProto:
    if declared.dtype is None:
        return onnx.helper.make_empty_tensor_value_info(declared.name)
    code = onnx.helper.np_dtype_to_tensor_dtype(declared.dtype)
    return onnx.helper.make_tensor_value_info(declared.name, code, declared.shape)
