"""Gathers a command's flags, from its command line and from `--config`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import typer
from typer.core import TyperCommand

from onnx2trt_layers.cli.config_file import SHAPES, Flag, Flags, read_config, without
from onnx2trt_layers.cli.convert import convert
from onnx2trt_layers.cli.outcome import reporting_errors
from onnx2trt_layers.cli.several_models import convert_all
from onnx2trt_layers.cli.trtexec_flags import spread_inputs, translate
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import make_folder

#: Another command would replace what `convert` wrote there.
_OUTPUTS = {"output", "report", "save_inputs"}


class Command(TyperCommand):
    """Of a file of flags, it takes those that it has, for the model that it is given."""

    rewrite: Callable[[Sequence[str]], Iterable[str]] = staticmethod(spread_inputs)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with reporting_errors("--json" in args):
            ctx.meta["words"] = list(self.rewrite(args))
        return super().parse_args(ctx, list(ctx.meta["words"]))

    def invoke(self, ctx: Any) -> Any:
        if (path := ctx.params.get("config")) is None:
            return super().invoke(ctx)
        with reporting_errors(ctx.params["as_json"]):
            config = read_config(Path(path), _flags_of_convert())
            (model, own), *others = config.select([Path(ctx.params[self.params[0].name])])
            if others:
                raise UsageError(f"'{path}' lists '{model}' several times. Give the flags instead.")
            taken = {*ctx.params, "profiles"} - _OUTPUTS
            if "engine" in ctx.params:  # It brings its own.
                taken -= SHAPES
            flags = without(config.shared, own) | own
            merged = self._with(ctx, {name: flags[name] for name in flags if name in taken})
        return super().invoke(merged)

    def _with(self, ctx: Any, flags: Flags) -> Any:
        """The context as if `flags` had been typed too. What was typed goes first."""
        typed = [name for name in ctx.params if ctx.get_parameter_source(name).name != "DEFAULT"]
        words = [word for words in without(flags, typed).values() for word in words]
        merged = self.context_class(self, ctx.parent, ctx.info_name)
        try:
            TyperCommand.parse_args(self, merged, [*words, *ctx.meta["words"]])
        except typer.BadParameter as error:
            raise UsageError(f"In '{ctx.params['config']}': {error.format_message()}") from None
        return merged


class ConvertCommand(Command):
    """Its function gives requests, once for each model of a file of flags."""

    rewrite = staticmethod(translate)

    def invoke(self, ctx: Any) -> None:
        with reporting_errors(ctx.params["as_json"]):
            contexts = [ctx] if ctx.params["config"] is None else self._for_each_model(ctx)
            requests = [each for one in contexts for each in TyperCommand.invoke(self, one)]
            if not requests:
                raise UsageError("Name a model, as in `convert model.onnx`, or some in --config.")
        convert_all(requests)

    def _for_each_model(self, ctx: Any) -> list[Any]:
        config = read_config(Path(ctx.params["config"]), _flags_of_convert())
        chosen, contexts = config.select([*map(Path, ctx.params["models"] or ())]), []
        for model, own in chosen:
            merged = self._with(ctx, without(config.shared, own) | own)
            merged.params["models"] = [model]
            output, is_typed = merged.params["output"], ctx.params["output"] is not None
            is_shared = output is not None and (is_typed or "output" not in own)
            if is_shared and (len(chosen) > 1 or not (is_typed or Path(output).suffix)):
                make_folder(Path(output))
            contexts.append(merged)
        return contexts


def _flags_of_convert() -> list[Flag]:
    app = typer.Typer(add_completion=False)
    app.command()(convert)
    params: list[Any] = typer.main.get_command(app).params
    return [
        Flag(
            param.name,
            on=param.opts[0],
            off=next(iter(param.secondary_opts), None),
            is_switch=param.is_flag,
            repeats=param.multiple,
            is_path="Path" in repr(get_args(convert.__annotations__[param.name])[0]),
        )
        for param in params
        if param.name not in ("models", "config")
    ]
