"""The user's own passes, which edit an onnx-graphsurgeon graph."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import onnx

from onnx2trt_layers.errors import Error, UsageError, failure_in
from onnx2trt_layers.frontend.decoding import redecoded
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import Names, copy_of, rename
from onnx2trt_layers.frontend.repairs import repaired

#: Edits a `gs.Graph` in place, or returns another.
UserPass: TypeAlias = Callable[[Any], Any]
Function = TypeVar("Function", bound=UserPass)

_MARK = "_onnx2trt_pass"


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
    from onnx2trt_layers.passes import graphsurgeon  # Most conversions have no use for it.

    subject = f"The pass '{name_of(function)}'"
    try:
        graph = graphsurgeon.to_graph(model)
        renames = graphsurgeon.Renames(graph)
    except Error:
        raise
    except Exception as error:  # graphsurgeon's errors have no common base.
        reason = f"onnx-graphsurgeon cannot hold the model ({error})"
        raise UsageError(f"{subject} cannot run: {reason}. Edit it with onnx instead.") from error
    try:
        result = function(graph)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{subject} fails{failure_in(function, error)}") from error
    if result is not None and not isinstance(result, type(graph)):
        raise UsageError(f"{subject} returns {type(result).__name__}. Return a Graph, or nothing.")
    graph = graph if result is None else result
    try:
        edited = redecoded(model, repaired(graphsurgeon.to_proto(graph, model)))
    except Exception as error:
        raise UsageError(f"{subject} leaves a graph that is not valid ONNX: {error}") from error
    original = _renamed(model.original or model, edited.proto, renames.found_in(graph))
    return replace(edited, original=original)


def _renamed(original: Model, edited: onnx.ModelProto, names: Mapping[str, str]) -> Model:
    """Follows tensors that only got other names, so that the check still finds them."""
    if not names:
        return original
    proto = copy_of(original.proto)
    fresh = Names(proto, edited).fresh
    rename(proto.graph, {new: fresh(f"{new}/original") for new in names.values()} | dict(names))
    return redecoded(original, proto)
