"""The `convert` command."""

import traceback
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.crashes import catching_crashes, in_child
from onnx2trt_layers.cli.debug_files import DebugFlags, Reduce
from onnx2trt_layers.cli.destinations import (
    Destination,
    destinations,
    load_job,
    refuse_clashes,
    weights_of,
)
from onnx2trt_layers.cli.flag_groups import with_groups
from onnx2trt_layers.cli.outcome import (
    CANNOT_CONVERT,
    print_json,
    printing,
    report_error,
    reporting_errors,
    showing_progress,
)
from onnx2trt_layers.cli.verify import verify_command
from onnx2trt_layers.diagnosis.isolation import Crash
from onnx2trt_layers.errors import Error, UsageError
from onnx2trt_layers.files import write_atomically
from onnx2trt_layers.limits import TUNING_SECONDS
from onnx2trt_layers.text import printable

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.options import Options


@dataclass(frozen=True)
class _Request:
    """The flags as they were given, so that heavy imports are left to the child process."""

    place: Destination
    flags: options.ModelFlags
    check: options.CheckFlags
    builder: options.BuilderFlags
    verify: bool
    int8: bool
    tune: float | None
    cache: Path | None
    device: str | None
    debug: DebugFlags
    reduce: Path | None
    as_json: bool
    #: The files of the run's other models.
    also_read: Collection[Path] = ()

    @property
    def results(self) -> list[Path]:
        place, is_tuned = self.place, self.tune is not None
        return [*place.files, *[place.picks] * is_tuned, *[place.quantized] * self.int8]

    @property
    def debug_files(self) -> list[Path]:
        return list(filter(None, (self.debug.report, self.debug.save_inputs, self.reduce)))

    def options(self) -> "Options":
        if self.int8 and (self.debug.report or self.reduce):
            raise UsageError(
                "--report and --reduce need the quantized model. Convert with --int8 --no-verify "
                "first, and then give them with the .int8.onnx file that it writes."
            )
        chosen = self.builder.applied_to(self.flags.options(self.check))
        return replace(chosen, verify=self.verify, int8=self.int8, tune=self.tune, cache=self.cache)


@with_groups
def convert(
    models: Annotated[
        list[Path] | None,
        typer.Argument(metavar="MODEL", help="The ONNX files, unless --config lists them."),
    ] = None,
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
    device: options.Device = None,
    debug: DebugFlags,
    reduce: Reduce = None,
    as_json: options.Json = False,
) -> list[_Request]:
    """Convert ONNX models to TensorRT engines, and check them against onnxruntime.

    Start each of several shape profiles with --profile 0, --profile 1 and so on. The flags of
    trtexec and Polygraphy work too, or say why they do not.

    Exit status: 0 done, 1 the model cannot be converted, 2 wrong usage, 3 the check failed.
    With several models it is the highest of theirs.
    """
    return [
        _Request(
            place, flags, check, builder, verify, int8, tune, cache, device, debug, reduce, as_json
        )
        for place in destinations(models or (), output, triton)
    ]


def convert_all(requests: list[_Request]) -> None:
    as_json = any(request.as_json for request in requests)
    requests = [replace(request, as_json=as_json) for request in requests]
    with reporting_errors(as_json):
        if len(requests) > 1:
            _check_together(requests)
    result = _attempt(requests[0]) if len(requests) == 1 else _attempt_all(requests)
    if as_json:
        print_json(**result)
    raise typer.Exit(result["status"])


def _check_together(requests: list[_Request]) -> None:
    first = requests[0]
    if all(replace(each, place=first.place) == first for each in requests):
        first.options()  # A wrong flag is told once.
    refuse_clashes([request.place for request in requests])
    engines = {path.resolve() for request in requests for path in request.results}
    others = [path.resolve() for request in requests for path in request.debug_files]
    if len({*engines, *others}) < len(engines) + len(others):
        raise UsageError(
            "--report, --save-inputs and --reduce are for one model. In --config, each model may "
            "name its own."
        )


def _attempt_all(requests: list[_Request]) -> dict[str, Any]:
    results = []
    if any(path.exists() for each in requests for path in (*each.results, *each.debug_files)):
        read = _files_of(requests)
        requests = [replace(request, also_read=read) for request in requests]
    for number, request in enumerate(requests, 1):
        model = request.place.model
        typer.echo(printable(f"[{number}/{len(requests)}] {model}"), err=True)
        try:
            results.append(_attempt(request))
        except Exception as error:  # Even a bug of ours must not cost the other models.
            typer.echo(printable(traceback.format_exc()), err=True)
            results.append({"status": CANNOT_CONVERT, "model": str(model), "error": repr(error)})
    failed = [result["model"] for result in results if result["status"]]
    summary = f"Converted {len(results) - len(failed)} of {len(results)} models."
    typer.echo(printable(summary + (f" Failed: {', '.join(failed)}" if failed else "")), err=True)
    return {"status": max(result["status"] for result in results), "models": results}


def _files_of(requests: list[_Request]) -> set[Path]:
    """A model that cannot be read is reported when its turn comes."""
    files: set[Path] = set()
    for request in requests:
        model, flags = request.place.model, request.flags
        files |= {model, *(request.check.inputs or ()), *(flags.plugins or ())}
        with suppress(Crash):
            files |= in_child(partial(weights_of, model, flags.external_data))
    return files


def _attempt(request: _Request) -> dict[str, Any]:
    work = partial(_convert, request)
    return catching_crashes(work, request.place.model, request.options, request.reduce)


def _convert(request: _Request) -> dict[str, Any]:
    """Converts one model, tells the user, and gives what the JSON says of it."""
    from onnx2trt_layers.cli.rendering import print_report
    from onnx2trt_layers.diagnosis import conversion
    from onnx2trt_layers.pipeline import triton
    from onnx2trt_layers.target import cuda

    place, debug, written = request.place, request.debug, []
    picks = quantized = None
    try:
        with showing_progress(request.flags.verbose):
            cuda.select_device(request.device)
            place.check()
            outputs = [*request.results, *debug.check_paths(request.results, request.reduce)]
            read = [*request.also_read, *filter(None, [request.flags.config])]
            job = load_job(place.model, request.options, outputs, read)
            with debug.on_failure(job, request.reduce):
                engine = conversion.convert(job)
            assert engine.report is not None
            if engine.quantized_model is not None:
                write_atomically(quantized := place.quantized, engine.quantized_model)
            if place.engine is not None:
                engine.save(place.engine)
                written.append(place.engine)
            if place.repository is not None:
                written.append(triton.write_model(place.repository, place.model.stem, engine))
            if request.tune is not None:
                engine.save_picks(picks := place.picks)
            if debug.report is not None:
                debug.write_report(job, engine.report.accuracy, engine.report)
        if not request.as_json:
            advice = _how_to_verify(request, written[0], quantized)
            with printing():
                print_report(engine.report, written, advice, place.picks, quantized)
    except Error as error:
        return {"model": str(place.model), **report_error(error)}
    return {
        "status": 0,
        "model": str(place.model),
        "engine": str(written[0]),
        "picks_file": picks and str(picks),
        "quantized_model": quantized and str(quantized),
        **engine.report.to_dict(),
    }


def _how_to_verify(request: _Request, engine: Path, quantized: Path | None) -> str:
    flags, check = request.flags, request.check
    if quantized is not None:  # It holds its weights and constants, and the limit was on floats.
        flags = replace(flags, constants=None, external_data=None)
        check = replace(check, inputs=None, max_error=None)
    return verify_command(quantized or request.place.model, engine, flags, check)
