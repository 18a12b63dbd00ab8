"""The `refit` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.crashes import catching_crashes
from onnx2trt_layers.cli.destinations import load_job
from onnx2trt_layers.cli.flag_groups import with_groups
from onnx2trt_layers.cli.outcome import finish, printing, report_error, showing_progress
from onnx2trt_layers.cli.verify import verify_command
from onnx2trt_layers.errors import Error
from onnx2trt_layers.files import check_writable


@with_groups
def refit(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The ONNX file with new weights.")],
    engine: Annotated[Path, typer.Argument(metavar="ENGINE", help="One from `convert --refit`.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The new engine. [default: ENGINE]")
    ] = None,
    *,
    check: options.CheckFlags,
    verify: Annotated[bool, typer.Option(help="Check the outputs against onnxruntime.")] = True,
    constants: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="As when ENGINE was converted."),
    ] = None,
    plugins: options.Plugins = None,
    skip_passes: options.SkipPasses = None,
    external_data: options.ExternalData = None,
    device: options.Device = None,
    config: options.Config = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Give an engine the weights of a model with the same graph, and check it.

    The engine remembers its shapes, its precision and its other settings. It is replaced only if
    all goes well.

    Exit status: 0 done, 1 it cannot be converted, 2 wrong usage or another graph, 3 the check
    failed.
    """
    flags = options.ModelFlags(
        constants=constants,
        plugins=plugins,
        skip_passes=skip_passes,
        external_data=external_data,
        config=config,
        verbose=verbose,
    )
    work = partial(_refit, model, engine, output or engine, flags, check, verify, device, as_json)
    finish(catching_crashes(work, model, flags.options), as_json)


def _refit(
    model: Path,
    path: Path,
    output: Path,
    flags: options.ModelFlags,
    check: options.CheckFlags,
    verify: bool,
    device: str | None,
    as_json: bool,
) -> dict[str, Any]:
    from onnx2trt_layers.cli.rendering import print_report
    from onnx2trt_layers.diagnosis import conversion
    from onnx2trt_layers.pipeline.refit import as_built, refit_engine
    from onnx2trt_layers.runtime.engine import load_engine
    from onnx2trt_layers.target import cuda

    files: dict[str, Any] = {"model": str(model), "engine": str(output)}
    try:
        with showing_progress(flags.verbose):
            cuda.select_device(device)
            check_writable(output)
            old = load_engine(path)
            job = load_job(
                model,
                lambda: as_built(replace(flags.options(check), verify=verify), old),
                [output],
                [flags.config] if flags.config else [],
            )
            engine = refit_engine(job, old, conversion.convert)
            engine.save(output)
        assert engine.report is not None
        if not as_json:
            advice = verify_command(model, output, flags, check)
            with printing():
                print_report(engine.report, [output], advice, output)
    except Error as error:
        return files | report_error(error)
    return {"status": 0, **files, **engine.report.to_dict()}
