"""The `convert` command."""

import shlex
import traceback
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.crashes import catching_crashes, in_child
from onnx2trt_layers.cli.debug_files import DebugFlags, Reduce
from onnx2trt_layers.cli.destinations import Destination, destinations, load_job, weights_of
from onnx2trt_layers.cli.flag_groups import with_groups
from onnx2trt_layers.cli.outcome import (
    CANNOT_CONVERT,
    print_json,
    report_error,
    reporting_errors,
    showing_progress,
)
from onnx2trt_layers.diagnosis.isolation import Crash
from onnx2trt_layers.errors import Error, UsageError
from onnx2trt_layers.limits import TUNING_SECONDS
from onnx2trt_layers.text import printable

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.options import Options


@dataclass(frozen=True)
class _Request:
    """The flags as they were given, so that heavy imports are left to the child process."""

    flags: options.ModelFlags
    check: options.CheckFlags
    builder: options.BuilderFlags
    verify: bool
    int8: bool
    tune: float | None
    cache: Path | None
    debug: DebugFlags
    reduce: Path | None
    as_json: bool
    #: The files of the run's other models.
    also_read: Collection[Path] = ()

    def options(self) -> "Options":
        chosen = self.builder.applied_to(self.flags.options(self.check))
        return replace(chosen, verify=self.verify, int8=self.int8, tune=self.tune, cache=self.cache)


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
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantize a float model, calibrated on --inputs.")
    ] = False,
    builder: options.BuilderFlags,
    tune: Annotated[
        float | None,
        typer.Option(
            metavar="[SECONDS]",
            help=f"Time the forms on this GPU and keep the fastest, in {TUNING_SECONDS} s or less.",
        ),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep engines here, and reuse them.")
    ] = None,
    triton: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a Triton model repository.")
    ] = None,
    debug: DebugFlags,
    reduce: Reduce = None,
    as_json: options.Json = False,
) -> None:
    """Convert ONNX models to TensorRT engines, and check them against onnxruntime.

    Start each of several shape profiles with --profile 0, --profile 1 and so on. The flags of
    trtexec and Polygraphy work too, or say why they do not.

    Exit status: 0 done, 1 the model cannot be converted, 2 wrong usage, 3 the check failed.
    With several models it is the highest of theirs.
    """
    request = _Request(flags, check, builder, verify, int8, tune, cache, debug, reduce, as_json)
    with reporting_errors(as_json):
        if len(models) > 1:
            request.options()  # A wrong flag is told once.
            if reduce or debug != DebugFlags():
                raise UsageError("--report, --save-inputs and --reduce are for one model.")
        places = destinations(models, output, triton)
    result = _attempt(places[0], request) if len(places) == 1 else _attempt_all(places, request)
    if as_json:
        print_json(**result)
    raise typer.Exit(result["status"])


def _attempt_all(places: list[Destination], request: _Request) -> dict[str, Any]:
    results = []
    if any(path.exists() for place in places for path in place.files):
        models = [place.model for place in places]
        request = replace(request, also_read=_files_of(models, request.flags.external_data))
    for number, place in enumerate(places, 1):
        typer.echo(printable(f"[{number}/{len(places)}] {place.model}"), err=True)
        try:
            results.append(_attempt(place, request))
        except Exception as error:  # Even a bug of ours must not cost the other models.
            typer.echo(printable(traceback.format_exc()), err=True)
            results.append(
                {"status": CANNOT_CONVERT, "model": str(place.model), "error": repr(error)}
            )
    failed = [result["model"] for result in results if result["status"]]
    summary = f"Converted {len(results) - len(failed)} of {len(results)} models."
    typer.echo(printable(summary + (f" Failed: {', '.join(failed)}" if failed else "")), err=True)
    return {"status": max(result["status"] for result in results), "models": results}


def _files_of(models: list[Path], external_data: Path | None) -> set[Path]:
    """One that cannot be read is reported when its turn comes."""
    files = set(models)
    for model in models:
        with suppress(Crash):
            files |= in_child(partial(weights_of, model, external_data))
    return files


def _attempt(place: Destination, request: _Request) -> dict[str, Any]:
    work = partial(_convert, place, request)
    return catching_crashes(work, place.model, request.options, request.reduce)


def _convert(place: Destination, request: _Request) -> dict[str, Any]:
    """Converts one model, tells the user, and gives what the JSON says of it."""
    from onnx2trt_layers.cli.rendering import print_report
    from onnx2trt_layers.diagnosis import conversion
    from onnx2trt_layers.pipeline import triton

    written = []
    try:
        with showing_progress():
            debug = request.debug
            place.check()
            outputs = [*place.files, *debug.check_paths(place.files, request.reduce)]
            picks = [place.picks] if request.tune is not None else []
            outputs += picks
            job = load_job(place.model, request.options, outputs, request.also_read)
            with debug.on_failure(job, request.reduce):
                engine = conversion.convert(job)
            assert engine.report is not None
            if place.engine is not None:
                engine.save(place.engine)
                written.append(place.engine)
            if place.repository is not None:
                written.append(triton.write_model(place.repository, place.model.stem, engine))
            for path in picks:
                engine.save_picks(path)
            if debug.report is not None:
                debug.write_report(job, engine.report.accuracy, engine.report)
    except Error as error:
        return {"model": str(place.model), **report_error(error)}
    if not request.as_json:
        verify_command = _verify_command(place.model, written[0], request)
        print_report(engine.report, written, verify_command, place.picks)
    return {
        "status": 0,
        "model": str(place.model),
        "engine": str(written[0]),
        "picks_file": str(picks[0]) if picks else None,
        **engine.report.to_dict(),
    }


def _verify_command(model: Path, engine: Path, request: _Request) -> str:
    """With the flags that the plan does not remember."""
    flags, check = request.flags, request.check
    given: dict[str, Iterable[object]] = {
        "--inputs": check.inputs or (),
        "--set": flags.constants or (),
        "--plugin": flags.plugins or (),
        "--skip-pass": flags.skip_passes or (),
        "--pad-outputs": [flags.pad_outputs],
        "--external-data": [flags.external_data],
        "--rtol": [check.rtol],
        "--atol": [check.atol],
        "--max-error": [check.max_error],
    }
    words = [
        w for flag, values in given.items() for v in values if v is not None for w in (flag, v)
    ]
    return shlex.join(map(str, ["onnx2trt-layers", "verify", model, engine, *words]))
