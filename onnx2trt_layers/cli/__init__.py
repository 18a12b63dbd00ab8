"""The commands: flags in, a report out. Heavy modules are imported only once a command runs."""

import typer

from onnx2trt_layers.cli import crashes
from onnx2trt_layers.cli.bench import bench
from onnx2trt_layers.cli.convert import convert
from onnx2trt_layers.cli.listings import check, inspect, ops
from onnx2trt_layers.cli.trtexec_flags import TranslatingCommand
from onnx2trt_layers.cli.verify import verify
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
        typer.echo(f"onnx2trt-layers {__version__}")
        raise typer.Exit


app = _new_app()
app.command(cls=TranslatingCommand)(convert)
for _command in (verify, check, inspect, bench, ops):
    app.command()(_command)


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Convert ONNX models to TensorRT engines, checked against onnxruntime."""


def main() -> None:
    crashes.enable()
    app(prog_name="onnx2trt-layers")


def convert_main() -> None:
    single = _new_app()
    single.command(cls=TranslatingCommand, context_settings=_SETTINGS)(convert)
    crashes.enable()
    single(prog_name="convert")
