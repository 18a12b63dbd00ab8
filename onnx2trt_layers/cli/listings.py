"""The commands that build nothing: `check`, `inspect` and `ops`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.flag_groups import with_groups
from onnx2trt_layers.cli.outcome import (
    CANNOT_CONVERT,
    print_json,
    print_lines,
    reporting_errors,
    showing_progress,
)
from onnx2trt_layers.errors import UsageError

if TYPE_CHECKING:
    from onnx2trt_layers.diagnosis.inspection import NodeView

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The ONNX file.")]


@with_groups
def check(model: Model, *, flags: options.ModelFlags, as_json: options.Json = False) -> None:
    """List every node that would be refused, with its reason. Builds nothing.

    Exit status: 0 none would be, 1 the model cannot be converted, 2 wrong usage.
    """
    from onnx2trt_layers.diagnosis.refusals import find_refusals
    from onnx2trt_layers.pipeline import steps

    with reporting_errors(as_json), showing_progress(flags.verbose):
        job = steps.load(model, flags.options())
        verdict = find_refusals(job)
    status = CANNOT_CONVERT if verdict.refusals else 0
    if as_json:
        print_json(status, model=str(model), **asdict(verdict))
    else:
        total = sum(1 for _ in job.model.graph.all_nodes())
        lines = [*map(str, verdict.refusals), f"Refused: {len(verdict.refusals)} of {total} nodes."]
        if verdict.unchecked:
            lines.append(
                f"Not checked: {len(verdict.unchecked)}, from '{verdict.unchecked[0]}' on. Their "
                "operators are known, but their inputs come from a refused node."
            )
        print_lines(lines)
    raise typer.Exit(status)


@with_groups
def inspect(
    model: Annotated[Path, typer.Argument(metavar="FILE", help="The ONNX file, or an engine.")],
    *,
    flags: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Print each node of a model beside its TensorRT layers, or what an engine takes and gives."""
    from onnx2trt_layers.cli.engine_listing import is_engine

    (_inspect_engine if is_engine(model) else _inspect_model)(model, flags, as_json)


def _inspect_engine(path: Path, flags: options.ModelFlags, as_json: bool) -> None:
    from onnx2trt_layers.cli.engine_listing import engine_lines
    from onnx2trt_layers.runtime.engine import inspect_engine
    from onnx2trt_layers.runtime.report import plain

    with reporting_errors(as_json):
        if flags.changes_the_network:
            raise UsageError("An engine is shown as it was built. Give these flags with the model.")
        engine = inspect_engine(path, flags.tensorrt)
    if as_json:
        print_json(0, engine=str(path), **plain(asdict(engine)))
    else:
        print_lines(engine_lines(engine))


def _inspect_model(model: Path, flags: options.ModelFlags, as_json: bool) -> None:
    from onnx2trt_layers.diagnosis.inspection import inspect_network
    from onnx2trt_layers.pipeline import steps
    from onnx2trt_layers.pipeline.merged_decoders import each_branch

    with reporting_errors(as_json), showing_progress(flags.verbose):
        jobs = each_branch(steps.load(model, flags.options()))
        nodes = [node for job in jobs for node in inspect_network(steps.lower(job))]
    if as_json:
        print_json(0, model=str(model), nodes=list(map(asdict, nodes)))
    else:
        print_lines(_node_lines(nodes))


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


def ops(plugins: options.Plugins = None, as_json: options.Json = False) -> None:
    """List the operators that convert. A node may still be refused: `check` tells."""
    from onnx2trt_layers.cli.rendering import table
    from onnx2trt_layers.lowering.operators import list_operators
    from onnx2trt_layers.lowering.plugins import collect, registries

    with reporting_errors(as_json):
        operators = list_operators(registries(collect(plugins or ()).converters))
    if as_json:
        print_json(0, operators=list(map(asdict, operators)))
    else:
        rows = [[op.name, op.domain, op.served_by] for op in operators]
        print_lines(table([["operator", "domain", "served by"], *rows]))
