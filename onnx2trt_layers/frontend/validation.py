"""Refuses a model that is incomplete or too large, once the passes have had their turn."""

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Graph, Model
from onnx2trt_layers.frontend.protos import nested_too_deeply
from onnx2trt_layers.limits import MAX_NESTING, MAX_NODES

#: Where the converters and onnxruntime begin.
OLDEST_OPSET = 7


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
    _check_expansion(model)


def _check_expansion(model: Model) -> None:
    """Refuses recursion, and the few lines that would take hours to expand."""
    counts: dict[Graph, int] = {}
    open_graphs: list[Graph] = []

    def count(graph: Graph) -> int:
        if graph in counts:
            return counts[graph]
        if len(open_graphs) > MAX_NESTING:
            raise nested_too_deeply()
        open_graphs.append(graph)
        total = 0
        for node in graph.nodes:
            total += sum(map(count, node.subgraphs()))
            function = model.functions.get((node.domain, node.op, node.overload))
            if function is not None and function.body in open_graphs:
                raise ConversionError(
                    f"The function '{node.operator}' calls itself, and ONNX allows no recursion. "
                    "Export the model again."
                )
            total += 1 if function is None else max(count(function.body), 1)
        counts[open_graphs.pop()] = total
        return total

    if (total := count(model.graph)) > MAX_NODES:
        raise ConversionError(
            f"The model is too large: with its functions expanded it has {total} nodes, and the "
            f"limit is {MAX_NODES}. Write what repeats as a Loop, or split the model."
        )
