"""Runs the requests of one `convert`, so that no model costs another its files or its turn."""

import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from onnx2trt_layers.cli.convert import Request, attempt
from onnx2trt_layers.cli.crashes import in_child
from onnx2trt_layers.cli.destinations import (
    refuse_clashes,
    weights_of,
)
from onnx2trt_layers.cli.outcome import (
    CANNOT_CONVERT,
    finish,
    reporting_errors,
)
from onnx2trt_layers.diagnosis.isolation import Crash
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.text import printable


def convert_all(requests: list[Request]) -> None:
    as_json = any(request.as_json for request in requests)
    requests = [replace(request, as_json=as_json) for request in requests]
    with reporting_errors(as_json):
        if len(requests) > 1:
            _check_together(requests)
    result = attempt(requests[0]) if len(requests) == 1 else _attempt_all(requests)
    finish(result, as_json)


def _check_together(requests: list[Request]) -> None:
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


def _attempt_all(requests: list[Request]) -> dict[str, Any]:
    results = []
    if any(path.exists() for each in requests for path in (*each.results, *each.debug_files)):
        read = _files_of(requests)
        requests = [replace(request, also_read=read) for request in requests]
    for number, request in enumerate(requests, 1):
        model = request.place.model
        typer.echo(printable(f"[{number}/{len(requests)}] {model}"), err=True)
        try:
            results.append(attempt(request))
        except Exception as error:  # Even a bug of ours must not cost the other models.
            typer.echo(printable(traceback.format_exc()), err=True)
            results.append({"status": CANNOT_CONVERT, "model": str(model), "error": repr(error)})
    failed = [result["model"] for result in results if result["status"]]
    summary = f"Converted {len(results) - len(failed)} of {len(results)} models."
    typer.echo(printable(summary + (f" Failed: {', '.join(failed)}" if failed else "")), err=True)
    return {"status": max(result["status"] for result in results), "models": results}


def _files_of(requests: list[Request]) -> set[Path]:
    """A model that cannot be read is reported when its turn comes."""
    files: set[Path] = set()
    for request in requests:
        model, flags = request.place.model, request.flags
        files |= {model, *(request.check.inputs or ()), *(flags.plugins or ())}
        with suppress(Crash):
            files |= in_child(partial(weights_of, model, flags.external_data))
    return files
