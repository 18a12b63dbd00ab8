"""The user's own passes, which edit an onnx-graphsurgeon graph."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from onnx import AttributeProto

from onnx2trt_layers.errors import UsageError, failure_in
from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import all_nodes, copy_of, label_of, subgraphs
from onnx2trt_layers.frontend.repairs import repaired
from onnx2trt_layers.frontend.tensors import embed_external_data

#: Edits a `gs.Graph` in place, or returns another.
UserPass: TypeAlias = Callable[[Any], Any]
Function = TypeVar("Function", bound=UserPass)

_MARK = "_onnx2trt_pass"
#: graphsurgeon drops attributes of these types.
_DROPPED = (
    AttributeProto.TYPE_PROTO,
    AttributeProto.TYPE_PROTOS,
    AttributeProto.SPARSE_TENSOR,
    AttributeProto.SPARSE_TENSORS,
    AttributeProto.TENSORS,
    AttributeProto.GRAPHS,
)


def graph_pass(function: Function) -> Function:
    """Marks a function that edits an `onnx_graphsurgeon.Graph` in place, or returns another.

    Marking changes no conversion: name its file in `--plugin`, or pass it in `passes=`.
    """
    setattr(function, _MARK, True)
    return function


def is_graph_pass(function: object) -> bool:
    return inspect.isfunction(function) and hasattr(function, _MARK)


def name_of(function: UserPass) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def run_user_pass(function: UserPass, model: Model) -> Model:
    import onnx_graphsurgeon as gs  # Most conversions have no use for it.

    subject = f"The pass '{name_of(function)}'"
    graph = _imported(gs, model, subject)
    ends = {tensor.name: tensor for tensor in (*graph.inputs, *graph.outputs)}
    try:
        result = function(graph)
    except Exception as error:
        raise UsageError(f"{subject} fails{failure_in(function, error)}") from error
    if result is not None and not isinstance(result, gs.Graph):
        raise UsageError(f"{subject} returns {type(result).__name__}. Return a Graph, or nothing.")
    graph = graph if result is None else result
    try:
        edited = redecoded(model, repaired(gs.export_onnx(graph, do_type_check=False)))
    except Exception as error:  # graphsurgeon's errors have no common base.
        raise UsageError(f"{subject} leaves a graph that is not valid ONNX: {error}") from error
    names = {tensor.name for tensor in (*graph.inputs, *graph.outputs)}
    renamed = {old: t.name for old, t in ends.items() if old not in names and t.name in names}
    return replace(edited, original=_renamed(model.original or model, renamed))


def _imported(gs: Any, model: Model, subject: str) -> Any:
    for node in all_nodes(model.proto):
        for attribute in node.attribute:
            if attribute.type in _DROPPED:
                raise UsageError(
                    f"{subject} cannot run: onnx-graphsurgeon would drop the attribute "
                    f"'{attribute.name}' of node '{label_of(node)}'. Edit the model with onnx."
                )
    proto = copy_of(model.proto)
    embed_external_data(proto, model.data)  # graphsurgeon would look in the working directory.
    try:
        return gs.import_onnx(proto)
    except Exception as error:
        reason = f"onnx-graphsurgeon cannot read the model ({error})"
        raise UsageError(f"{subject} cannot run: {reason}.") from error


def _renamed(original: Model, names: Mapping[str, str]) -> Model:
    """Follows inputs and outputs that only got other names, so that the check still finds them."""
    if not names:
        return original
    proto = copy_of(original.proto)
    swaps = {**{new: f"{new}/original" for new in names.values()}, **names}
    for graph in (proto.graph, *subgraphs(proto.graph.node)):
        for item in (*graph.input, *graph.output, *graph.initializer):
            item.name = swaps.get(item.name, item.name)
        for node in graph.node:
            for side in (node.input, node.output):
                side[:] = [swaps.get(name, name) for name in side]
    return redecoded(original, proto)
