"""Flags that several commands share."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx2trt_layers.cli.set_flag import parse_constants
from onnx2trt_layers.cli.shape_flags import SHAPE_FLAGS, parse_profiles
from onnx2trt_layers.errors import UsageError

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.options import Options


def _shape_option(names: tuple[str, ...], text: str) -> Any:
    return typer.Option(*names, metavar="NAME:SHAPE,...", help=text, show_default=False)


Shapes = Annotated[
    list[str] | None,
    _shape_option(SHAPE_FLAGS[0], "Fix input shapes, as x:1x3x32x32,y:1x4 or x:[1,3,32,32]."),
]
MinShapes = Annotated[
    list[str] | None,
    _shape_option(SHAPE_FLAGS[1], "The smallest shapes."),
]
OptShapes = Annotated[
    list[str] | None,
    _shape_option(SHAPE_FLAGS[2], "The shapes to tune for."),
]
MaxShapes = Annotated[
    list[str] | None,
    _shape_option(SHAPE_FLAGS[3], "The largest shapes."),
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
Device = Annotated[
    str | None, typer.Option(metavar="N", help="The GPU to build, check and time on.")
]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE.toml", help="Take flags from this file. Typed ones go first."),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show TensorRT's log.")]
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
Fallback = Annotated[
    str | None,
    typer.Option(metavar="onnxruntime", help="Run there the nodes that cannot be converted."),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE.py",
        help="Use this file's converters and passes. May be repeated.",
    ),
]
SkipPasses = Annotated[
    list[str] | None,
    typer.Option("--skip-pass", metavar="NAME,...", help="Leave out these graph passes."),
]
ExternalData = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Also allow external data from this folder."),
]


@dataclass(frozen=True)
class ModelFlags:
    """How a model is read and turned into layers. Take it in a command under `@with_groups`."""

    shapes: Shapes = None
    min_shapes: MinShapes = None
    opt_shapes: OptShapes = None
    max_shapes: MaxShapes = None
    constants: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Build an input in: true, a number, a list or a file of one array.",
        ),
    ] = None
    cache_length: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Build the key-value cache this long, and update it in place."
        ),
    ] = None
    pad_outputs: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Give one plain plan: pad outputs whose length depends on data to N, "
            "and add counts.",
        ),
    ] = None
    precision: Annotated[
        str | None, typer.Option(metavar="fp16|bf16", help="The same as --fp16 or --bf16.")
    ] = None
    fp16: Fp16 = False
    bf16: Bf16 = False
    keep_fp32: KeepFp32 = None
    quantization: Quantization = "auto"
    deconvolution: Deconvolution = "auto"
    picks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the forms that --tune once found.")
    ] = None
    plugins: Plugins = None
    skip_passes: SkipPasses = None
    fallback: Fallback = None
    external_data: ExternalData = None
    tensorrt: TensorRT = "auto"
    config: Config = None
    verbose: Verbose = False

    @property
    def changes_the_network(self) -> bool:
        """Whether some flag is of no use for a finished engine."""
        return replace(self, tensorrt="auto", config=None, verbose=False) != ModelFlags()

    def options(self, check: "CheckFlags | None" = None) -> "Options":
        from onnx2trt_layers.accuracy.compare import Tolerance
        from onnx2trt_layers.pipeline.options import model_options
        from onnx2trt_layers.runtime.profiles import ShapeRequest

        check = check or CheckFlags()
        profiles = parse_profiles(self.shapes, self.min_shapes, self.opt_shapes, self.max_shapes)
        options = model_options(
            precision=self._precision(),
            keep_fp32=_listed(self.keep_fp32),
            quantization=self.quantization,
            deconvolution=self.deconvolution,
            converters=self.plugins or (),
            skip_passes=_listed(self.skip_passes),
            fallback=self.fallback,
            external_data=self.external_data,
            constants=parse_constants(self.constants or ()),
        )
        return replace(
            options.with_settings(cache_length=self.cache_length, pad_outputs=self.pad_outputs),
            tensorrt=self.tensorrt,
            profiles=tuple(ShapeRequest.of(*profile) for profile in profiles),
            picks=self.picks,
            inputs=check.inputs,
            tolerance=Tolerance(check.rtol, check.atol),
            max_error=check.max_error,
        )

    def _precision(self) -> str | None:
        chosen = {self.precision, "fp16" if self.fp16 else None, "bf16" if self.bf16 else None}
        if len(chosen := chosen - {None}) > 1:
            raise UsageError("Choose one of --fp16 and --bf16, or one --precision.")
        return next(iter(chosen), None)


@dataclass(frozen=True)
class CheckFlags:
    """What a model is checked on, and how strictly."""

    inputs: Inputs = None
    rtol: Rtol = None
    atol: Atol = None
    max_error: Annotated[
        float | None,
        typer.Option(metavar="X", help="Keep nodes in FP32 until no output is off by more than X."),
    ] = None


@dataclass(frozen=True)
class BuilderFlags:
    compute_capabilities: Annotated[
        list[str] | None,
        typer.Option(
            metavar="86,89,...",
            help="The GPUs to build for, or current or portable (TensorRT-RTX).",
        ),
    ] = None
    workspace: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Limit scratch memory, as 512M or 2G. No unit is MiB."),
    ] = None
    optimization_level: Annotated[
        int | None, typer.Option(metavar="0..5", help="How long the builder searches.")
    ] = None
    timing_cache: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the builder's timings (tensorrt).")
    ] = None
    static_profile: Annotated[
        bool, typer.Option(help="Add profiles for a typical shape, and for single tokens.")
    ] = True
    tf32: Annotated[
        bool, typer.Option(help="Let FP32 products round to TF32. Only `tensorrt` can do without.")
    ] = True
    profiling_verbosity: Annotated[
        str | None,
        typer.Option(metavar="detailed", help="Keep each layer's details in the plan, for Nsight."),
    ] = None
    refit: Annotated[
        bool,
        typer.Option("--refit", help="Build an engine whose weights `refit` can replace."),
    ] = False

    def applied_to(self, options: "Options") -> "Options":
        from onnx2trt_layers.target.target import parse_compute_capabilities

        further = self.static_profile
        options = options.with_settings(static_profile=further, token_profile=further)
        options = options.with_builder(
            timing_cache=self.timing_cache, tf32=self.tf32, refittable=self.refit
        )
        verbosity = (self.profiling_verbosity or "default").lower()
        if verbosity not in ("detailed", "verbose", "default", "layer_names_only"):
            raise UsageError(f"The profiling verbosity is detailed or default, not '{verbosity}'.")
        options = options.with_builder(detailed=verbosity in ("detailed", "verbose"))
        workspace = None if self.workspace is None else parse_size(self.workspace)
        return replace(
            options.with_builder(workspace=workspace, optimization_level=self.optimization_level),
            compute_capabilities=parse_compute_capabilities(self.compute_capabilities or ()),
        )


def _listed(texts: list[str] | None) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",")]


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?(?:E\d\d?)?)(?:(B)|([KMG])(?:I?B)?)?", text.upper())
    if found is None:
        raise UsageError(f"Cannot read the size '{text}'. Write it as 512M or 2G.")
    return int(float(found[1]) * 1024 ** "BKMG".index(found[2] or found[3] or "M"))
