"""Makes a command of a function: its flags, from the command line and `--config`, and its help."""

from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter, Signature
from pathlib import Path
from types import GenericAlias
from typing import Any

import typer
from typer.core import TyperCommand

from onnx2trt_layers.cli.config_file import flags_by_model
from onnx2trt_layers.cli.flags import FLAGS, SECTIONS, Flags
from onnx2trt_layers.cli.outcome import Fields, finish, report_error
from onnx2trt_layers.cli.shape_flags import SHAPE_FLAGS
from onnx2trt_layers.cli.trtexec_flags import spread_inputs, translate
from onnx2trt_layers.errors import Error

_ALIASES = {names[0]: names[1:] for names in SHAPE_FLAGS}
_LEAST = {"repeats": 2, "top": 0}
_HELP = {"help_option_names": ["-h", "--help"]}


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            words = list((translate if self.name == "convert" else spread_inputs)(args))
        except Error as error:
            finish(report_error(error), "--json" in args)
        return super().parse_args(ctx, words)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        taken = [FLAGS[each.name] for each in self.params if each.name in FLAGS]
        for section in SECTIONS:
            if rows := [
                (f.usage.replace(" -", ", -"), f.text) for f in taken if f.section == section
            ]:
                with formatter.section(section):
                    formatter.write_dl(rows, col_max=28)


def add_command(
    app: typer.Typer,
    function: Callable[..., Any],
    run: Callable[[Any, Sequence[Flags]], Fields],
    names: Collection[str],
    arguments: Mapping[str, str],
) -> None:
    """Adds a command with the name and the docstring of `function`, and the flags in `names`.

    `run` is called with the function and the flags for each model. `arguments` has the fields that
    are given by position, each with its name in the help.
    """

    def command(ctx: typer.Context, **given: Any) -> None:
        context: Any = ctx
        typed = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in given.items()
            if context.get_parameter_source(name).name != "DEFAULT"
        }
        try:
            each_model = flags_by_model(function.__name__, typed, names)
            given["as_json"] |= any(flags.as_json for flags in each_model)
            result = run(function, each_model)
        except Error as error:
            result = report_error(error)
        finish(result, given["as_json"])

    parameters = [Parameter("ctx", Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    parameters += (_argument(name, shown) for name, shown in arguments.items())
    parameters += (_option(name) for name in FLAGS if name in names)
    command.__dict__["__signature__"] = Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    add = app.command(
        function.__name__, cls=_Command, help=function.__doc__, context_settings=_HELP
    )
    add(command)


def _argument(name: str, shown: str) -> Parameter:
    kind, default = (list[Path] | None, None) if name == "models" else (Path, ...)
    argument = typer.Argument(default, metavar=shown)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=argument, annotation=kind)


def _option(name: str) -> Parameter:
    flag = FLAGS[name]
    word = f"{flag.word}/--no-{flag.word[2:]}" if flag.default is True else flag.word
    others = [flag.usage[:2]] * (not flag.usage.startswith("--")) + [*_ALIASES.get(word, ())]
    default = None if flag.repeats else flag.default
    option = typer.Option(default, word, *others, min=_LEAST.get(name))
    kind = GenericAlias(list, flag.kind) if flag.repeats else flag.kind
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind)
