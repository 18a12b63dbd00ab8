"""Measures a model as if its functions were inlined, without inlining them."""

from onnx2trt_layers.errors import ConversionError
from onnx2trt_layers.frontend.graph import Graph, Model
from onnx2trt_layers.frontend.protos import nested_too_deeply
from onnx2trt_layers.limits import MAX_NESTING, MAX_NODES


def check_expansion(model: Model) -> None:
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
