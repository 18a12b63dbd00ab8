"""The `convert` command."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.crashes import catching_crashes
from onnx2trt_layers.cli.debug_files import DebugFlags, Reduce
from onnx2trt_layers.cli.destinations import (
    Destination,
    destinations,
    load_job,
)
from onnx2trt_layers.cli.flag_groups import with_groups
from onnx2trt_layers.cli.outcome import (
    printing,
    report_error,
    showing_progress,
)
from onnx2trt_layers.cli.verify import verify_command
from onnx2trt_layers.errors import Error, UsageError
from onnx2trt_layers.files import write_atomically
from onnx2trt_layers.limits import TUNING_SECONDS

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.job import Job
    from onnx2trt_layers.pipeline.options import Options


@dataclass(frozen=True)
class Request:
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
) -> list[Request]:
    """Convert ONNX models to TensorRT engines, and check them against onnxruntime.

    Start each of several shape profiles with --profile 0, --profile 1 and so on. The flags of
    trtexec and Polygraphy work too, or say why they do not.

    Exit status: 0 done, 1 the model cannot be converted, 2 wrong usage, 3 the check failed.
    With several models it is the highest of theirs.
    """
    return [
        Request(
            place, flags, check, builder, verify, int8, tune, cache, device, debug, reduce, as_json
        )
        for place in destinations(models or (), output, triton)
    ]


def attempt(request: Request) -> dict[str, Any]:
    work = partial(_convert, request)
    return catching_crashes(work, request.place.model, request.options, request.reduce)


def _convert(request: Request) -> dict[str, Any]:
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
            if request.int8:
                from onnx2trt_layers.pipeline.int8 import (
                    refuse_foreign_model,  # It loads onnxruntime.
                )

                refuse_foreign_model(place.quantized)
            with debug.on_failure(job, request.reduce):
                engine = conversion.convert(job)
            assert engine.report is not None
            if place.engine is not None:
                engine.save(place.engine)
                written.append(place.engine)
            if place.repository is not None:
                written.append(triton.write_model(place.repository, place.model.stem, engine))
            if engine.quantized_model is not None:
                write_atomically(quantized := place.quantized, engine.quantized_model)
            if request.tune is not None:
                engine.save_picks(picks := place.picks)
            if debug.report is not None:
                debug.write_report(job, engine.report.accuracy, engine.report)
        if not request.as_json:
            advice = _how_to_verify(request, job, written[0], quantized)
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


def _how_to_verify(request: Request, job: "Job", engine: Path, quantized: Path | None) -> str:
    from onnx2trt_layers.passes.user_passes import name_of

    flags, check = request.flags, request.check
    if quantized is not None:  # It holds its weights and edits, and the limit was on floats.
        done = [*(flags.skip_passes or ()), *map(name_of, job.options.passes)]
        flags = replace(flags, constants=None, external_data=None, skip_passes=done)
        check = replace(check, inputs=None, max_error=None)
    return verify_command(quantized or request.place.model, engine, flags, check)
