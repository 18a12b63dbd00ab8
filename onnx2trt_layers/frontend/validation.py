"""Refuses a model that is incomplete or too large."""

from collections.abc import Sequence

import onnx

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Model
from onnx2trt_layers.frontend.protos import domain_name, nested_too_deeply
from onnx2trt_layers.limits import MAX_NESTING, MAX_NODES

#: Where the converters and onnxruntime begin.
OLDEST_OPSET = 7

#: A function's domain, name and overload.
_Call = tuple[str, str, str]


def validate(model: Model) -> None:
    graph = model.graph
    if graph.captures:
        raise ConversionError(
            f"'{graph.captures[0]}' is used, but no node, input or initializer provides it. "
            "Export the model again."
        )
    if not graph.outputs:
        raise ConversionError("The model has no outputs. Export it again.")
    if not all(declared.name for declared in (*graph.inputs, *graph.outputs)):
        raise ConversionError("An input or output of the model has no name. Export it again.")
    if (opset := model.opsets.get("", OLDEST_OPSET)) < OLDEST_OPSET:
        raise ConversionError(
            f"The model uses opset {opset}, and the converters begin at {OLDEST_OPSET}. "
            "Do not skip the pass upgrade_opset."
        )
    check_expansion(model.proto)  # Passes may have changed it since it was read.


def check_expansion(model: onnx.ModelProto) -> None:
    """Refuses recursion, and what would take hours to expand. It comes before any decoding."""
    functions = {(domain_name(f.domain), f.name, f.overload): f for f in model.functions}
    counts: dict[_Call, int] = {}

    def count(nodes: Sequence[onnx.NodeProto], calls: tuple[_Call, ...], depth: int) -> int:
        if depth > MAX_NESTING:
            raise nested_too_deeply()
        total = len(nodes)
        for node in nodes if total <= MAX_NODES else ():
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    total += count(attribute.g.node, calls, depth + 1)
            if (call := (domain_name(node.domain), node.op_type, node.overload)) in calls:
                raise ConversionError(
                    f"The function '{'.'.join(map(str, filter(None, call[:2])))}' calls itself, "
                    "and ONNX allows no recursion. Export the model again."
                )
            if call in functions:
                if call not in counts:
                    counts[call] = count(functions[call].node, (*calls, call), depth + 1)
                total += max(counts[call] - 1, 0)
        return total

    if (total := count(model.graph.node, (), 0)) > MAX_NODES:
        raise ConversionError(
            f"The model is too large: with its functions expanded it has {total} nodes, and the "
            f"limit is {MAX_NODES}. Write what repeats as a Loop, or split the model."
        )
