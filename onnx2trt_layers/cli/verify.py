"""The `verify` command."""

import shlex
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.crashes import catching_crashes
from onnx2trt_layers.cli.debug_files import DebugFlags
from onnx2trt_layers.cli.destinations import load_job
from onnx2trt_layers.cli.flag_groups import with_groups
from onnx2trt_layers.cli.outcome import finish, printing, report_error, showing_progress
from onnx2trt_layers.errors import EngineError, Error, UsageError
from onnx2trt_layers.text import printable


@with_groups
def verify(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The ONNX file.")],
    engine: Annotated[Path, typer.Argument(metavar="ENGINE", help="A plan, whoever built it.")],
    *,
    flags: options.ModelFlags,
    check: options.CheckFlags,
    device: options.Device = None,
    debug: DebugFlags,
    as_json: options.Json = False,
) -> None:
    """Run a stored engine on the GPU, and check it against onnxruntime.

    For an engine from another tool that computes in 16 bits, add --fp16 or --bf16.

    Exit status: 0 it matches, 1 it cannot be run here, 2 wrong usage, 3 the check failed.
    """
    work = partial(_verify, model, engine, flags, check, device, debug, as_json)
    finish(catching_crashes(work, model, flags.options), as_json)


def _verify(
    model: Path,
    path: Path,
    flags: options.ModelFlags,
    check: options.CheckFlags,
    device: str | None,
    debug: DebugFlags,
    as_json: bool,
) -> dict[str, Any]:
    from onnx2trt_layers.cli.rendering import accuracy_lines
    from onnx2trt_layers.diagnosis import conversion
    from onnx2trt_layers.runtime.engine import load_engine
    from onnx2trt_layers.runtime.report import accuracy_dict
    from onnx2trt_layers.runtime.runner import unusable_gpu
    from onnx2trt_layers.target import cuda

    files: dict[str, Any] = {"model": str(model), "engine": str(path)}
    try:
        with showing_progress(flags.verbose):
            cuda.select_device(device)
            if flags.shapes or flags.min_shapes or flags.opt_shapes or flags.max_shapes:
                raise UsageError(
                    "An engine is checked over its own shapes. Choose some with --inputs."
                )
            read = [path, *filter(None, [flags.config])]
            job = load_job(model, partial(flags.options, check), debug.check_paths(), read)
            engine = load_engine(path, tensorrt=flags.tensorrt)
            if reason := unusable_gpu(engine._trt):
                raise EngineError(f"The engine was not checked: that needs a GPU, and {reason}.")
            as_built = job.for_engine(engine)
            with debug.on_failure(as_built):
                accuracy = conversion.verify(job, engine)
            debug.write_report(as_built, accuracy)
        if not as_json:
            with printing():
                typer.echo(printable("\n".join([*accuracy_lines(accuracy), accuracy.explain()])))
    except Error as error:
        return files | report_error(error)
    return files | {"status": 0, "accuracy": accuracy_dict(accuracy)}


def verify_command(
    model: Path, engine: Path, flags: options.ModelFlags, check: options.CheckFlags
) -> str:
    """With the flags that the plan does not remember."""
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
