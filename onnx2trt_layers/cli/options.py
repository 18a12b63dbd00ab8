"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from onnx2trt_layers.errors import UsageError


def _shape_option(names: tuple[str, ...], text: str) -> Any:
    return typer.Option(*names, metavar="NAME:SHAPE,...", help=text, show_default=False)


Shapes = Annotated[
    list[str] | None,
    _shape_option(("--shapes",), "Fix input shapes, as x:1x3x32x32,y:1x4 or x:[1,3,32,32]."),
]
MinShapes = Annotated[
    list[str] | None,
    _shape_option(("--min-shapes", "--minShapes", "--trt-min-shapes"), "The smallest shapes."),
]
OptShapes = Annotated[
    list[str] | None,
    _shape_option(("--opt-shapes", "--optShapes", "--trt-opt-shapes"), "The shapes to tune for."),
]
MaxShapes = Annotated[
    list[str] | None,
    _shape_option(("--max-shapes", "--maxShapes", "--trt-max-shapes"), "The largest shapes."),
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option("--inputs", metavar="FILE.npz", help="Check on these inputs. May be repeated."),
]
Rtol = Annotated[float | None, typer.Option(help="Your own relative tolerance for the check.")]
Atol = Annotated[float | None, typer.Option(help="Your own absolute tolerance for the check.")]
TensorRT = Annotated[
    str, typer.Option("--tensorrt", metavar="auto|rtx|tensorrt", help="Which TensorRT to use.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Fp16 = Annotated[bool, typer.Option("--fp16", help="Compute in FP16 wherever values fit it.")]
Bf16 = Annotated[bool, typer.Option("--bf16", help="Compute in BF16.")]
KeepFp32 = Annotated[
    list[str] | None,
    typer.Option(
        "--keep-fp32", metavar="NAME,...", help="Nodes (* matches) or operator types to keep."
    ),
]
Quantization = Annotated[
    str, typer.Option(metavar="auto|native|exact", help="INT8 layers, or whole numbers in floats.")
]
Deconvolution = Annotated[
    str, typer.Option(metavar="auto|layer|convolution", help="What ConvTranspose becomes.")
]


def precision(fp16: bool, bf16: bool) -> str | None:
    if fp16 and bf16:
        raise UsageError("Choose one of --fp16 and --bf16.")
    return "fp16" if fp16 else "bf16" if bf16 else None


def names(given: list[str] | None) -> list[str]:
    return [name.strip() for text in given or () for name in text.split(",")]
