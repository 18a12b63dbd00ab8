"""The `verify` command."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.evidence import EvidenceFlags
from onnx2trt_layers.cli.groups import with_groups
from onnx2trt_layers.cli.outcome import print_json, report_error, showing_progress
from onnx2trt_layers.cli.survival import surviving
from onnx2trt_layers.errors import AccuracyError, EngineError, Error, UsageError
from onnx2trt_layers.text import printable


@with_groups
def verify(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The ONNX file.")],
    engine: Annotated[Path, typer.Argument(metavar="ENGINE", help="A plan, whoever built it.")],
    *,
    flags: options.ModelFlags,
    check: options.CheckFlags,
    evidence: EvidenceFlags,
    as_json: options.Json = False,
) -> None:
    """Run a stored engine on the GPU, and check it against onnxruntime.

    For an engine from another tool that computes in 16 bits, add --fp16 or --bf16.

    Exit status: 0 it matches, 1 it cannot be run here, 2 wrong usage, 3 the check failed.
    """
    work = partial(_verify, model, engine, flags, check, evidence, as_json)
    result = surviving(work, model, flags.options)
    if as_json:
        print_json(**result)
    raise typer.Exit(result["status"])


def _verify(
    model: Path,
    path: Path,
    flags: options.ModelFlags,
    check: options.CheckFlags,
    evidence: EvidenceFlags,
    as_json: bool,
) -> dict[str, Any]:
    from onnx2trt_layers import api, conversion
    from onnx2trt_layers.cli.rendering import accuracy_lines
    from onnx2trt_layers.engine.runner import unusable_gpu
    from onnx2trt_layers.report import accuracy_dict

    files: dict[str, Any] = {"model": str(model), "engine": str(path)}
    try:
        with showing_progress():
            chosen = flags.options(check)
            if any(map(any, chosen.profiles)):
                raise UsageError(
                    "An engine is checked over its own shapes. Choose some with --inputs."
                )
            evidence.check_paths([model, path])
            job = conversion.load(model, chosen)
            engine = api.load_engine(path, tensorrt=chosen.tensorrt)
            if reason := unusable_gpu(job.trt):
                raise EngineError(f"The engine was not checked: that needs a GPU, and {reason}.")
            job = conversion.for_engine(job, engine)
            with evidence.on_failure(job):
                accuracy = conversion.verify(job, engine)
                if not accuracy.passed:
                    raise AccuracyError(accuracy)
            evidence.write_report(job, accuracy)
    except Error as error:
        return files | report_error(error)
    if not as_json:
        typer.echo(printable("\n".join([*accuracy_lines(accuracy), accuracy.explain()])))
    return files | {"status": 0, "accuracy": accuracy_dict(accuracy)}
