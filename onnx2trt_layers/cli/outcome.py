"""Progress, error messages and exit statuses, alike for every command."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Any, NoReturn

import typer

from onnx2trt_layers.errors import AccuracyError, ConversionError, Error, UsageError
from onnx2trt_layers.text import printable

JSON_VERSION = 1
CANNOT_CONVERT, WRONG_USAGE, INACCURATE = 1, 2, 3
_SILENT_SECONDS = 10


def print_lines(lines: Iterable[str]) -> None:
    """Each stays one line, whatever the names in it hold."""
    with printing():
        typer.echo("\n".join(printable(line).replace("\n", "\\n") for line in lines))


def print_json(status: int, **fields: Any) -> None:
    report = {"format_version": JSON_VERSION, "status": status, **fields}
    with printing():
        typer.echo(json.dumps(report, indent=2))


def finish(result: dict[str, Any], as_json: bool) -> NoReturn:
    """Ends a command with the result's status."""
    if as_json:
        print_json(**result)
    raise typer.Exit(result["status"])


@contextmanager
def printing() -> Iterator[None]:
    """Around whatever writes to stdout, which may lead to a full disk or to `head`."""
    try:
        yield
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # Python would try again as it exits.
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"Cannot write the report to stdout: {error.strerror}.") from None


@contextmanager
def reporting_errors(as_json: bool) -> Iterator[None]:
    """Turns an error meant for the user into one message and an exit status."""
    try:
        yield
    except Error as error:
        fields = report_error(error)
        if as_json:
            print_json(**fields)
        raise typer.Exit(fields["status"]) from None


def report_error(error: Error) -> dict[str, Any]:
    """Prints the message, and gives the exit status and the rest of what the JSON says."""
    statuses = {UsageError: WRONG_USAGE, AccuracyError: INACCURATE}
    message = "\n".join([f"Error: {error}", *getattr(error, "__notes__", ())])
    typer.echo(printable(message), err=True)
    status = statuses.get(type(error), CANNOT_CONVERT)
    return {"status": status, "error": str(error), **_details(error)}


def _details(error: Error) -> dict[str, Any]:
    if isinstance(error, AccuracyError):
        from onnx2trt_layers.runtime.report import accuracy_dict

        return {"accuracy": accuracy_dict(error.report)}
    if isinstance(error, ConversionError):
        return {"refusals": [asdict(refusal) for refusal in error.refusals]}
    return {}


@contextmanager
def showing_progress(verbose: bool = False) -> Iterator[None]:
    """Shows the library's steps on stderr: a spinner in a terminal, else a line for each."""
    from rich.console import Console
    from rich.text import Text

    status = Console(stderr=True).status("Starting")
    shown: set[str] = set()
    step, began, done = "Starting", time.monotonic(), threading.Event()

    class Progress(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            nonlocal step, began
            text = printable(record.getMessage())
            if record.name == tensorrt.name:
                status.console.print(Text(f"TensorRT: {text}"), soft_wrap=True)
            elif record.levelno >= logging.WARNING or hasattr(record, "lasting"):
                prefix = "Warning: " * (record.levelno >= logging.WARNING)
                status.console.print(Text(prefix + text), soft_wrap=True)
            else:
                step, began = text, time.monotonic()
                show(text)

    def show(text: str) -> None:
        if sys.stderr.isatty():
            status.update(Text(text))
        elif text not in shown:
            shown.add(text)
            typer.echo(text, err=True)

    def count_seconds() -> None:
        """For steps that are one long call, such as a build."""
        while not done.wait(_SILENT_SECONDS / 2):
            if (seconds := time.monotonic() - began) > _SILENT_SECONDS:
                show(f"{step}: {seconds:.0f} s so far")

    logger, handler = logging.getLogger("onnx2trt_layers"), Progress()
    tensorrt = logger.getChild("tensorrt")
    levels = {each: each.level for each in (logger, tensorrt)}
    logger.setLevel(logging.INFO)
    tensorrt.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.addHandler(handler)
    if sys.stderr.isatty():
        status.start()
    threading.Thread(target=count_seconds, daemon=True).start()
    try:
        with redirect_stdout(sys.stderr):  # What a plugin prints must not spoil the report.
            yield
    finally:
        done.set()
        status.stop()
        logger.removeHandler(handler)
        for each, level in levels.items():
            each.setLevel(level)
