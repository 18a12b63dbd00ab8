"""Judges how far INT8 has moved a model from its float original."""

from collections.abc import Collection, Sequence

import onnx

from onnx2trt_layers.accuracy.reference.reference import Reference
from onnx2trt_layers.accuracy_report import AccuracyReport
from onnx2trt_layers.compiler.stages.decisions import selects
from onnx2trt_layers.errors import AccuracyError
from onnx2trt_layers.frontend.graph import Graph
from onnx2trt_layers.frontend.loading import read_model
from onnx2trt_layers.frontend.protos import copy_of, replace_all
from onnx2trt_layers.int8.float_distance import Case, distances
from onnx2trt_layers.network import dtypes
from onnx2trt_layers.runtime.report import FloatDistance

#: Relative errors that get a warning, and that fail. An output of zeros has the error 1.
_LARGE, _GROSS = 0.1, 0.5
#: Inner tensors can be large, so they are compared on no more samples than this.
_INNER_CASES = 16
_RANKINGS = ("ArgMax", "ArgMin", "Hardmax", "TopK", "Unique")


def about_large_errors(found: Sequence[FloatDistance]) -> str | None:
    """Gives a warning if an output is far from the float model's."""
    worst = max(found, key=lambda each: each.relative_l2, default=None)
    if worst is None or worst.relative_l2 <= _LARGE:
        return None
    return f"{_moved(worst)} A lower --max-error leaves the sensitive nodes in float."


def refuse_gross_errors(
    original: onnx.ModelProto,
    quantized: onnx.ModelProto,
    nodes: Collection[str],
    cases: Sequence[Case],
    found: Sequence[FloatDistance],
) -> None:
    """Raises `AccuracyError` if the outputs, which `found` describes, have little in common.

    One near tie changes a label or a selection wholly, so the floats before those are judged.
    """
    chosen, last = _around_choices(read_model(original).graph, set(nodes))
    floats = {name for name, array in cases[0][1].items() if dtypes.is_float(array.dtype)} - chosen
    judged = [each for each in found if each.name in floats]
    if len(judged) < len(found):
        right, rounded = (_giving(proto, last) for proto in (original, quantized))
        judged += distances(rounded.run, [(x, right.run(x)) for x, _ in cases[:_INNER_CASES]])
    worst = max(judged, key=lambda each: each.relative_l2, default=None)
    if worst is not None and worst.relative_l2 > _GROSS:
        error = (
            f"{_moved(worst)} That is too far from the float model. Give --max-error with the "
            "largest error that you accept: the sensitive nodes then stay in float."
        )
        raise AccuracyError(AccuracyReport("the float model", (), error=error))


def _moved(tensor: FloatDistance) -> str:
    return (
        f"INT8 moves '{tensor.name}' by {tensor.relative_l2:.2g} (relative L2), and by up to "
        f"{tensor.max_abs:.2g}."
    )


def _around_choices(graph: Graph, quantized: set[str]) -> tuple[set[str], list[str]]:
    """Finds what follows a choice among rounded values, and the last INT8 results before any."""
    rounded, chosen = set[str](), set[str]()
    for node in graph.nodes:
        if node.label in quantized or not rounded.isdisjoint(node.reads):
            rounded.update(node.outputs)
            if node.op in _RANKINGS or selects(node) or not chosen.isdisjoint(node.reads):
                chosen.update(node.outputs)
    earlier, last = set[str](), list[str]()
    for node in reversed(graph.nodes):
        if not earlier.isdisjoint(node.outputs):
            earlier.update(node.reads)
        elif node.label in quantized and chosen.isdisjoint(node.outputs):
            earlier.update(node.reads)
            last += node.outputs
    return chosen, last


def _giving(model: onnx.ModelProto, tensors: Sequence[str]) -> Reference:
    proto = copy_of(model)
    replace_all(proto.graph.output, [onnx.ValueInfoProto(name=name) for name in tensors])
    return Reference(read_model(proto))
