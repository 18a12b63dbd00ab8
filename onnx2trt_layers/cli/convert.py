"""The `convert` command."""

import traceback
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.destinations import Destination, destinations
from onnx2trt_layers.cli.groups import with_groups
from onnx2trt_layers.cli.outcome import (
    CANNOT_CONVERT,
    print_json,
    printable,
    report_error,
    reporting_errors,
    showing_progress,
)
from onnx2trt_layers.errors import Error

if TYPE_CHECKING:
    from onnx2trt_layers.options import Options


@with_groups
def convert(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL", help="The ONNX files.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The engine, or a folder for engines. [default: MODEL as .engine]",
        ),
    ] = None,
    *,
    flags: options.ModelFlags,
    check: options.CheckFlags,
    verify: Annotated[bool, typer.Option(help="Check the outputs against onnxruntime.")] = True,
    builder: options.BuilderFlags,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep engines here, and reuse them.")
    ] = None,
    triton: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a Triton model repository.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Convert ONNX models to TensorRT engines, and check them against onnxruntime.

    Start each of several shape profiles with --profile 0, --profile 1 and so on. The flags of
    trtexec and Polygraphy work too, or say why they do not.

    Exit status: 0 done, 1 the model cannot be converted, 2 wrong usage, 3 the check failed.
    With several models it is the highest of theirs.
    """
    with reporting_errors(as_json):
        chosen = flags.options(check)
        settings = replace(chosen.settings, builder=builder.settings())
        chosen = replace(chosen, settings=settings, verify=verify, cache=cache)
        places = destinations(models, output, triton)
    if len(places) == 1:
        result = _attempt(places[0], chosen, as_json)
    else:
        result = _attempt_all(places, chosen, as_json)
    if as_json:
        print_json(**result)
    raise typer.Exit(result["status"])


def _attempt_all(places: list[Destination], chosen: "Options", as_json: bool) -> dict[str, Any]:
    results = []
    for number, place in enumerate(places, 1):
        typer.echo(printable(f"[{number}/{len(places)}] {place.model}"), err=True)
        try:
            results.append(_attempt(place, chosen, as_json))
        except Exception as error:  # Even a bug of ours must not cost the other models.
            typer.echo(printable(traceback.format_exc()), err=True)
            results.append(
                {"status": CANNOT_CONVERT, "model": str(place.model), "error": repr(error)}
            )
    failed = [result["model"] for result in results if result["status"]]
    summary = f"Converted {len(results) - len(failed)} of {len(results)} models."
    typer.echo(printable(summary + (f" Failed: {', '.join(failed)}" if failed else "")), err=True)
    return {"status": max(result["status"] for result in results), "models": results}


def _attempt(place: Destination, chosen: "Options", as_json: bool) -> dict[str, Any]:
    """Converts one model, tells the user, and gives what the JSON says of it."""
    from onnx2trt_layers import conversion, triton
    from onnx2trt_layers.cli.rendering import print_report

    written = []
    try:
        with showing_progress():
            place.check()
            engine = conversion.convert(place.model, chosen)
            if place.engine is not None:
                engine.save(place.engine)
                written.append(place.engine)
            if place.repository is not None:
                written.append(triton.write_model(place.repository, place.model.stem, engine))
    except Error as error:
        return {"model": str(place.model), **report_error(error)}
    assert engine.report is not None
    if not as_json:
        print_report(engine.report, *written)
    return {
        "status": 0,
        "model": str(place.model),
        "engine": str(written[0]),
        **engine.report.to_dict(),
    }
