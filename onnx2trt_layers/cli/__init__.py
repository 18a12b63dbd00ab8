"""The commands: flags in, a report out. Heavy modules are imported only once a command runs."""

import typer

from onnx2trt_layers.cli import crashes
from onnx2trt_layers.cli.bench import bench
from onnx2trt_layers.cli.commands import Command, ConvertCommand
from onnx2trt_layers.cli.convert import convert
from onnx2trt_layers.cli.listings import check, inspect, ops
from onnx2trt_layers.cli.outcome import print_lines, report_error
from onnx2trt_layers.cli.refit import refit
from onnx2trt_layers.cli.verify import verify
from onnx2trt_layers.errors import Error
from onnx2trt_layers.version import __version__

_SETTINGS = {"help_option_names": ["-h", "--help"]}


def _new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings=_SETTINGS,
    )


def _show_version(asked: bool) -> None:
    if asked:
        print_lines([f"onnx2trt-layers {__version__}"])
        raise typer.Exit


app = _new_app()
app.command(cls=ConvertCommand)(convert)
for _command in (verify, refit, check, inspect, bench, ops):
    app.command(cls=Command)(_command)


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Convert ONNX models to TensorRT engines, checked against onnxruntime."""


def main() -> None:
    _run(app, "onnx2trt-layers")


def convert_main() -> None:
    single = _new_app()
    single.command(cls=ConvertCommand, context_settings=_SETTINGS)(convert)
    _run(single, "convert")


def _run(commands: typer.Typer, name: str) -> None:
    crashes.enable()
    try:
        commands(prog_name=name)
    except Error as error:  # The report itself could not be written.
        raise SystemExit(report_error(error)["status"]) from None
