"""Lists the nodes that a conversion would refuse, also those that come after a refused one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx

from onnx2trt_layers.errors import ConversionError, Refusal, Unsupported
from onnx2trt_layers.frontend.decoding import decode_declared
from onnx2trt_layers.frontend.graph import Model, Node
from onnx2trt_layers.layers.networks import new_network
from onnx2trt_layers.lowering.model_io import main_scope
from onnx2trt_layers.lowering.refusals import Refused
from onnx2trt_layers.lowering.scope import Scope
from onnx2trt_layers.lowering.walk import Walk
from onnx2trt_layers.network import Network, Size, Value, dims
from onnx2trt_layers.passes.pad_selections import selects_by_data
from onnx2trt_layers.pipeline import steps
from onnx2trt_layers.pipeline.job import Job
from onnx2trt_layers.pipeline.merged_decoders import each_branch
from onnx2trt_layers.shapes.input_axes import InputAxes
from onnx2trt_layers.shapes.shape_names import only

_STAND_IN = "<stand-in for "


@dataclass(frozen=True)
class Verdict:
    refusals: tuple[Refusal, ...] = ()
    #: Nodes that have a converter, but whose inputs are unknown after a refusal.
    unchecked: tuple[str, ...] = ()


def find_refusals(job: Job) -> Verdict:
    for branch in each_branch(job):
        try:
            steps.lower(branch)
        except Refused as refused:
            return _with_stand_ins(branch, refused.refusals)
    return Verdict()


def _with_stand_ins(job: Job, certain: tuple[Refusal, ...]) -> Verdict:
    model, options = job.model, job.options
    net = new_network(job.target, job.attempt.with_settings(precision=None))
    request = only(options.profiles[0], {declared.name for declared in model.graph.inputs})
    scope = main_scope(net, model, InputAxes(model.graph.inputs, request, job.samples).shapes)
    walk, refusals = _ForgivingWalk(net, model), list(certain)
    unseen = _downstream(model, {refusal.node for refusal in certain})
    try:
        walk.lower_main(scope)
    except Refused as refused:
        # What needs a constant where it got a stand-in may well get one in the end, and a
        # selection by data is left to a later stage.
        judged = {label for node in unseen if not selects_by_data(node) for label in _labels(node)}
        refusals += (r for r in refused.refusals if r.node in judged and _STAND_IN not in r.hint)
    places = {node.label: index for index, node in enumerate(model.graph.all_nodes())}
    named = {refusal.node for refusal in refusals}
    return Verdict(
        tuple(sorted(refusals, key=lambda refusal: places.get(refusal.node, len(places)))),
        tuple(n.label for n in walk.skipped if n in unseen and named.isdisjoint(_labels(n))),
    )


def _downstream(model: Model, refused: set[str]) -> set[Node]:
    """The nodes that were never tried, as they depend on a refused one."""
    inner = (node.label for each in model.functions.values() for node in each.body.all_nodes())
    in_function = not refused.isdisjoint(inner)
    lost, nodes = set[str](), set[Node]()
    for node in model.graph.nodes:
        is_call = (node.domain, node.op, node.overload) in model.functions
        if (is_call and in_function) or not refused.isdisjoint(_labels(node)):
            lost.update(node.outputs)
        elif not lost.isdisjoint(node.reads):
            lost.update(node.outputs)
            nodes.add(node)
    return nodes


def _labels(node: Node) -> list[str]:
    return [node.label, *(inner.label for graph in node.subgraphs() for inner in graph.all_nodes())]


class _ForgivingWalk(Walk):
    """Replaces what a refused node would give by inputs of the types that ONNX infers."""

    def __init__(self, net: Network, model: Model) -> None:
        super().__init__(net, model)
        self.skipped: list[Node] = []
        self._axes: dict[str, Size] = {}
        graph = model.proto.graph
        with suppress(onnx.shape_inference.InferenceError, ValueError):
            graph = onnx.shape_inference.infer_shapes(model.proto, data_prop=True).graph
        self._inferred = {info.name: info for info in (*graph.output, *graph.value_info)}

    def lose(self, node: Node, scope: Scope) -> Sequence[str]:
        if scope.graph is not self._model.graph:
            return node.outputs
        self.skipped.append(node)
        for name in filter(self._inferred.__contains__, node.outputs):
            with suppress(ConversionError, Unsupported):
                scope.items[name] = self._stand_in(name)
        return [name for name in node.outputs if name not in scope.items]

    def _stand_in(self, name: str) -> Value:
        declared = decode_declared(self._inferred[name])
        if declared.dtype is None or declared.shape is None:
            raise Unsupported("its type or rank is unknown")
        shape = [self._size(axis) for axis in declared.shape]
        return self._net.add_input(f"{_STAND_IN}{name}>", declared.dtype, shape)

    def _size(self, axis: int | str | None) -> Size:
        if isinstance(axis, str):
            return self._axes.setdefault(axis, dims.Symbol(axis).dim)
        return dims.Symbol("?").dim if axis is None else axis
