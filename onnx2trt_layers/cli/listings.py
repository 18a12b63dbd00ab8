"""The commands that build nothing: `check`, `inspect` and `ops`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from onnx2trt_layers.cli.flags import LOWERING, Flags
from onnx2trt_layers.cli.outcome import CANNOT_CONVERT, Outcome
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import is_engine

if TYPE_CHECKING:
    from onnx2trt_layers.inspection.layers import NodeView


def check(flags: Flags) -> Outcome:
    """List every node that would be refused, with its reason. Builds nothing.

    Exit status: 0 none would be, 1 the model cannot be converted, 2 wrong usage.
    """
    from onnx2trt_layers.inspection.refusals import find_refusals
    from onnx2trt_layers.pipeline import steps

    verdict = find_refusals(job := steps.load(flags.model, flags.options()))
    total = sum(1 for _ in job.model.graph.all_nodes())
    lines = [*map(str, verdict.refusals), f"Refused: {len(verdict.refusals)} of {total} nodes."]
    if verdict.unchecked:
        lines.append(
            f"Not checked: {len(verdict.unchecked)}, from '{verdict.unchecked[0]}' on. Their "
            "operators are known, but their inputs come from a refused node."
        )
    status = CANNOT_CONVERT if verdict.refusals else 0
    return {"status": status, "model": str(flags.model), **asdict(verdict)}, lines


def inspect(flags: Flags) -> Outcome:
    """Print each node of a model beside its TensorRT layers, or what an engine takes and gives."""
    return (_inspect_engine if is_engine(flags.model) else _inspect_model)(flags)


def _inspect_engine(flags: Flags) -> Outcome:
    from onnx2trt_layers.cli.rendering import engine_lines
    from onnx2trt_layers.runtime.engine import inspect_engine
    from onnx2trt_layers.runtime.report import plain

    if flags.gives_any(LOWERING):
        raise UsageError("An engine is shown as it was built. Give these flags with the model.")
    engine = inspect_engine(flags.model, flags.tensorrt)
    return {"engine": str(flags.model), **plain(asdict(engine))}, engine_lines(engine)


def _inspect_model(flags: Flags) -> Outcome:
    from onnx2trt_layers.inspection.layers import inspect_network
    from onnx2trt_layers.pipeline import steps
    from onnx2trt_layers.pipeline.merged_decoders import each_branch

    jobs = each_branch(steps.load(flags.model, flags.options()))
    nodes = [node for job in jobs for node in inspect_network(steps.lower(job))]
    return {"model": str(flags.model), "nodes": list(map(asdict, nodes))}, _node_lines(nodes)


def _node_lines(nodes: Sequence["NodeView"]) -> Iterator[str]:
    numbers = {layer.name: f"#{layer.number}" for node in nodes for layer in node.layers}
    for node in nodes:
        operator = f" ({node.operator})" if node.operator else ""
        yield f"{node.name}{operator} {_assignments(node.attributes)}".rstrip()
        for pick in node.picks:
            reason = f" ({pick.reason})" if pick.reason else ""
            others = f"; it could be {' or '.join(pick.alternatives)}" if pick.alternatives else ""
            yield f"  {pick.choice}: {pick.form}{reason}{others}"
        for layer in node.layers:
            fed = ", ".join("-" if n is None else numbers.get(n, f"'{n}'") for n in layer.inputs)
            results = f" -> {', '.join(layer.outputs)}" if layer.outputs else ""
            yield f"  #{layer.number} {layer.kind}({fed}){results}"
            if layer.attributes:
                yield f"      {_assignments(layer.attributes)}"
        if not node.layers:
            yield "  no layers of its own"


def _assignments(attributes: Mapping[str, Any]) -> str:
    def spelled(value: Any) -> str:
        return (value if isinstance(value, str) else json.dumps(value)).replace(", ", ",")

    return " ".join(f"{name}={spelled(value)}" for name, value in attributes.items())


def ops(flags: Flags) -> Outcome:
    """List the operators that convert. A node may still be refused: `check` tells."""
    from onnx2trt_layers.cli.rendering import table
    from onnx2trt_layers.lowering.operators import list_operators
    from onnx2trt_layers.lowering.plugins import collect, registries

    operators = list_operators(registries(collect(flags.plugins).converters))
    rows = [[op.name, op.domain, op.served_by] for op in operators]
    lines = table([["operator", "domain", "served by"], *rows])
    return {"operators": list(map(asdict, operators))}, lines
