"""Prints a command's report or its failure, and sets the exit status."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NoReturn, TextIO

import typer

from onnx2trt_layers.errors import AccuracyError, ConversionError, Error, UsageError
from onnx2trt_layers.text import printable, printable_message

JSON_VERSION = 1
CANNOT_CONVERT, WRONG_USAGE, INACCURATE, INCONCLUSIVE = 1, 2, 3, 4

#: What the JSON says, with the exit status under "status".
Fields = dict[str, Any]
#: What a command gives: those fields, and the same for a person to read.
Outcome = tuple[Fields, Iterable[str]]


def print_lines(lines: Iterable[str]) -> None:
    """Prints on stdout. Each stays one line, whatever the names in it hold."""
    try:
        _write(sys.stdout, "".join(f"{printable(line)}\n" for line in lines))
    except OSError as error:  # It may lead to a full disk, or to `head`.
        with open(os.devnull, "wb") as nowhere:  # Python would try again as it exits.
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"Cannot write the report to stdout: {error.strerror}.") from None


def tell(message: str) -> None:
    """Prints a step, a warning or an error on stderr."""
    _write(sys.stderr, f"{printable_message(message)}\n")


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    print(
        text.encode(encoding, "backslashreplace").decode(encoding), end="", file=stream, flush=True
    )


def finish(result: Fields, as_json: bool) -> NoReturn:
    """Ends a command with the result's status."""
    if as_json:
        print_lines(json.dumps({"format_version": JSON_VERSION, **result}, indent=2).split("\n"))
    raise typer.Exit(result["status"])


def report_error(error: Error) -> Fields:
    """Prints the message, and gives the exit status and the rest of what the JSON says."""
    tell("\n  ".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
    status = {UsageError: WRONG_USAGE, AccuracyError: INACCURATE}.get(type(error), CANNOT_CONVERT)
    fields: Fields = {"status": status, "error": str(error)}
    if isinstance(error, AccuracyError):
        from onnx2trt_layers.runtime.report import accuracy_dict

        fields["accuracy"] = accuracy_dict(error.report)
    if isinstance(error, ConversionError):
        fields["refusals"] = list(map(asdict, error.refusals))
    return fields
