"""The `convert` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.groups import with_groups
from onnx2trt_layers.cli.outcome import print_json, reporting_errors, showing_progress
from onnx2trt_layers.errors import UsageError


@with_groups
def convert(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The ONNX file.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The engine to write. [default: MODEL as .engine]"),
    ] = None,
    *,
    flags: options.ModelFlags,
    check: options.CheckFlags,
    verify: Annotated[bool, typer.Option(help="Check the outputs against onnxruntime.")] = True,
    as_json: options.Json = False,
) -> None:
    """Convert an ONNX model to a TensorRT engine, and check it against onnxruntime.

    Exit status: 0 done, 1 the model cannot be converted, 2 wrong usage, 3 the check failed.
    """
    from onnx2trt_layers import conversion
    from onnx2trt_layers.cli.rendering import print_report
    from onnx2trt_layers.engine.files import check_writable

    with reporting_errors(as_json), showing_progress():
        if model.is_dir() or not model.exists():
            raise UsageError(f"There is no file '{model}'.")
        target = output or model.with_suffix(".engine")
        check_writable(target)
        if target.exists() and target.samefile(model):
            raise UsageError(f"The engine would replace the model '{model}'. Name another with -o.")
        engine = conversion.convert(model, replace(flags.options(check), verify=verify))
        engine.save(target)
    assert engine.report is not None
    if as_json:
        print_json(0, model=str(model), engine=str(target), **engine.report.to_dict())
    else:
        print_report(engine.report, target)
