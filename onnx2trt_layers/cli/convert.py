"""The `convert` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnx2trt_layers.cli import options
from onnx2trt_layers.cli.outcome import print_json, reporting_errors, showing_progress
from onnx2trt_layers.cli.shape_flags import parse_shapes
from onnx2trt_layers.errors import UsageError


def convert(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The ONNX file.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The engine to write. [default: MODEL as .engine]"),
    ] = None,
    shapes: options.Shapes = None,
    min_shapes: options.MinShapes = None,
    opt_shapes: options.OptShapes = None,
    max_shapes: options.MaxShapes = None,
    inputs: options.Inputs = None,
    verify: Annotated[bool, typer.Option(help="Check the outputs against onnxruntime.")] = True,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    fp16: options.Fp16 = False,
    bf16: options.Bf16 = False,
    keep_fp32: options.KeepFp32 = None,
    quantization: options.Quantization = "auto",
    deconvolution: options.Deconvolution = "auto",
    tensorrt: options.TensorRT = "auto",
    as_json: options.Json = False,
) -> None:
    """Convert an ONNX model to a TensorRT engine, and check it against onnxruntime.

    Exit status: 0 done, 1 the model cannot be converted, 2 wrong usage, 3 the check failed.
    """
    from onnx2trt_layers import api
    from onnx2trt_layers.cli.rendering import print_report
    from onnx2trt_layers.engine.files import check_writable

    with reporting_errors(as_json), showing_progress():
        if model.is_dir() or not model.exists():
            raise UsageError(f"There is no file '{model}'.")
        target = output or model.with_suffix(".engine")
        check_writable(target)
        if target.exists() and target.samefile(model):
            raise UsageError(f"The engine would replace the model '{model}'. Name another with -o.")
        engine = api.convert(
            model,
            shapes=parse_shapes(shapes, "--shapes"),
            min_shapes=parse_shapes(min_shapes, "--min-shapes"),
            opt_shapes=parse_shapes(opt_shapes, "--opt-shapes"),
            max_shapes=parse_shapes(max_shapes, "--max-shapes"),
            inputs=inputs,
            verify=verify,
            rtol=rtol,
            atol=atol,
            precision=options.precision(fp16, bf16),
            keep_fp32=options.names(keep_fp32),
            quantization=quantization,
            deconvolution=deconvolution,
            tensorrt=tensorrt,
        )
        engine.save(target)
    assert engine.report is not None
    if as_json:
        print_json(0, model=str(model), engine=str(target), **engine.report.to_dict())
    else:
        print_report(engine.report, target)
