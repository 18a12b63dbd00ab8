"""Every flag of the commands: its spelling, its help, and the option that it stands for."""

import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args, get_origin

from onnx2trt_layers.cli.set_flag import parse_constants
from onnx2trt_layers.cli.shape_flags import parse_profiles
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.files import files_named_in
from onnx2trt_layers.limits import TUNING_SECONDS

if TYPE_CHECKING:
    from onnx2trt_layers.pipeline.options import Options

#: The headings of --help, in its order.
SECTIONS = COMMON, SHAPES, PRECISION, CHECK, DEPLOY, BUILDER, MODEL, DEBUG = (
    "Common options",
    "Input shapes",
    "Precision and speed",
    "The accuracy check",
    "Deployment",
    "TensorRT's builder",
    "Models that need more",
    "Finding a fault",
)


def _flag(section: str, usage: str, text: str, default: Any = None) -> Any:
    """Declares a flag. `usage` has its spellings, and then a name for its value if it takes one."""
    return field(default=default, metadata={"section": section, "usage": usage, "text": text})


@dataclass(frozen=True)
class Flags:
    """What a command was asked to do with one model."""

    command: str
    model: Path = Path()
    engine: Path | None = None
    #: The folder that was named, if the model was found in one.
    folder: Path | None = None
    #: What the run's other models read.
    also_read: tuple[Path, ...] = ()
    #: Text, since a slash at its end makes it a folder.
    output: str | None = _flag(
        COMMON, "-o --output PATH", "The engine's file, or a folder/. By default beside the model."
    )
    fp16: bool = _flag(COMMON, "--fp16", "Compute in FP16 wherever the values fit it.", False)
    shapes: tuple[str, ...] = _flag(
        COMMON, "--shapes NAME:SHAPE,...", "Fix input shapes, as in x:1x3x32x32,y:1x4.", ()
    )
    inputs: tuple[Path, ...] = _flag(
        COMMON, "--inputs PATH", "Your own sample inputs: .npz or .npy files, or a folder.", ()
    )
    config: Path | None = _flag(COMMON, "--config FILE.toml", "Read more flags from this file.")
    as_json: bool = _flag(COMMON, "--json", "Print the report as JSON.", False)
    quiet: bool = _flag(COMMON, "-q --quiet", "No progress, and no report of a success.", False)
    verbose: bool = _flag(COMMON, "-v --verbose", "Every step and note, and TensorRT's log.", False)
    parser: bool = _flag(COMMON, "--parser", "Time the engine of NVIDIA's ONNX parser too.", False)
    repeats: int = _flag(COMMON, "--repeats N", "How many timings to take. By default 30.", 30)
    top: int = _flag(COMMON, "--top N", "How many of the slowest nodes to list.", 10)

    min_shapes: tuple[str, ...] = _flag(SHAPES, "--min-shapes NAME:SHAPE,...", "The smallest.", ())
    opt_shapes: tuple[str, ...] = _flag(SHAPES, "--opt-shapes NAME:SHAPE,...", "The typical.", ())
    max_shapes: tuple[str, ...] = _flag(SHAPES, "--max-shapes NAME:SHAPE,...", "The largest.", ())
    static_profile: bool = _flag(
        SHAPES, "--no-static-profile", "Add no profile only for speed or to save memory.", True
    )

    bf16: bool = _flag(PRECISION, "--bf16", "Compute in BF16.", False)
    precision: str | None = _flag(PRECISION, "--precision fp16|bf16", "As --fp16 or --bf16.")
    int8: bool = _flag(PRECISION, "--int8", "Quantize the model, calibrated on --inputs.", False)
    keep_fp32: tuple[str, ...] = _flag(
        PRECISION, "--keep-fp32 NAME,...", "Keep these nodes (* matches) or operators in FP32.", ()
    )
    max_error: float | None = _flag(
        PRECISION, "--max-error X", "Keep nodes in FP32 until no output is off by more than X."
    )
    float64_as_float32: bool = _flag(
        PRECISION, "--float64-as-float32", "Accept that float64 is computed in float32.", False
    )
    tune: float | None = _flag(
        PRECISION,
        "--tune [SECONDS]",
        f"Time other layers on this GPU and keep the fastest. By default for {TUNING_SECONDS} s.",
    )
    picks: Path | None = _flag(PRECISION, "--picks FILE", "Reuse the choices that --tune saved.")
    quantization: str = _flag(
        PRECISION, "--quantization native|exact", "Use INT8 layers, or exact floats.", "auto"
    )
    deconvolution: str = _flag(
        PRECISION, "--deconvolution layer|convolution", "What ConvTranspose becomes.", "auto"
    )

    verify: bool = _flag(CHECK, "--no-verify", "Do not compare with onnxruntime.", True)
    rtol: float | None = _flag(CHECK, "--rtol X", "Your own relative tolerance.")
    atol: float | None = _flag(CHECK, "--atol X", "Your own absolute tolerance.")

    triton: Path | None = _flag(DEPLOY, "--triton DIR", "Write a Triton model repository.")
    ultralytics: bool = _flag(
        DEPLOY, "--ultralytics", "Put the metadata before the plan, as Ultralytics does.", False
    )
    refit: bool = _flag(DEPLOY, "--refit", "Let `refit` replace the engine's weights later.", False)
    cache: Path | None = _flag(DEPLOY, "--cache DIR", "Keep engines here, and reuse them.")
    compute_capabilities: tuple[str, ...] = _flag(
        DEPLOY, "--compute-capabilities 86,89,...", "The GPUs to build for (TensorRT-RTX).", ()
    )

    tensorrt: str = _flag(BUILDER, "--tensorrt rtx|tensorrt", "Which TensorRT to use.", "auto")
    device: str | None = _flag(BUILDER, "--device N", "The GPU to build, check and time on.")
    workspace: str | None = _flag(BUILDER, "--workspace SIZE", "Limit scratch memory, as in 512M.")
    optimization_level: int | None = _flag(
        BUILDER, "--optimization-level 0..5", "How long the builder searches."
    )
    timing_cache: Path | None = _flag(
        BUILDER, "--timing-cache FILE", "Keep the builder's timings (not TensorRT-RTX)."
    )
    tf32: bool = _flag(BUILDER, "--no-tf32", "Never round FP32 to TF32 (not TensorRT-RTX).", True)

    constants: tuple[str, ...] = _flag(
        MODEL, "--set NAME=VALUE", "Make an input a constant: true, 3, [1,2] or an .npy file.", ()
    )
    cache_length: int | None = _flag(
        MODEL, "--cache-length N", "Give a language model a key-value cache of N tokens."
    )
    pad_outputs: int | None = _flag(
        MODEL, "--pad-outputs N", "Pad a detector's outputs to N rows, to get one plain plan."
    )
    fallback: str | None = _flag(
        MODEL, "--fallback onnxruntime", "Run the nodes that cannot be converted in onnxruntime."
    )
    plugins: tuple[Path, ...] = _flag(
        MODEL, "--plugin FILE.py", "Use your own converters and graph edits from this file.", ()
    )
    skip_passes: tuple[str, ...] = _flag(MODEL, "--skip-pass NAME,...", "Skip graph edits.", ())
    external_data: Path | None = _flag(MODEL, "--external-data DIR", "Also read weights from here.")

    report: Path | None = _flag(DEBUG, "--report FILE.html", "Write each node's error and time.")
    save_inputs: Path | None = _flag(
        DEBUG, "--save-inputs FILE.npz", "If the check fails, write the inputs that it failed on."
    )
    reduce: Path | None = _flag(
        DEBUG, "--reduce FILE.onnx", "If the build fails, write a small model that fails alike."
    )
    profiling_verbosity: str = _flag(
        DEBUG, "--profiling-verbosity detailed", "Keep layers' details, for Nsight.", "default"
    )

    # trtexec's, which only confirm the model's own types. The help leaves them out.
    input_formats: str | None = _flag("", "--inputIOFormats TYPE:chw,...", "")
    output_formats: str | None = _flag("", "--outputIOFormats TYPE:chw,...", "")

    def files_read(self) -> list[Path]:
        """Lists the files that the flags name for reading. A refit may replace its engine."""
        engine = self.engine if self.command != "refit" else None
        named = self.model, engine, self.config, self.picks, self.timing_cache, *self.plugins
        samples = files_named_in((*self.inputs, *self.constants))
        return [*filter(None, named), *samples, *self.also_read]

    def gives_any(self, names: set[str]) -> bool:
        return any(getattr(self, name) != FLAGS[name].default for name in names)

    def options(self) -> "Options":
        """Checks the flags, and gives what they ask of the conversion."""
        from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
        from onnx2trt_layers.pipeline.options import model_options
        from onnx2trt_layers.runtime.profiles import ShapeRequest
        from onnx2trt_layers.target.target import parse_compute_capabilities

        if self.int8 and (self.report or self.reduce):
            raise UsageError(
                "--report and --reduce need the quantized model. Convert with --int8 --no-verify "
                "first, and then give them with the .int8.onnx file that it writes."
            )
        precisions = set(filter(None, (self.precision, "fp16" * self.fp16, "bf16" * self.bf16)))
        if len(precisions) > 1:
            raise UsageError("Choose one of --fp16 and --bf16, or one --precision.")
        verbosity = self.profiling_verbosity.lower()
        if verbosity not in ("detailed", "verbose", "default", "layer_names_only"):
            raise UsageError(f"The profiling verbosity is detailed or default, not '{verbosity}'.")
        profiles = parse_profiles(self.shapes, self.min_shapes, self.opt_shapes, self.max_shapes)
        further = self.static_profile and self.command == "convert"
        options = model_options(
            precision=next(iter(precisions), None),
            keep_fp32=_listed(self.keep_fp32),
            quantization=self.quantization,
            deconvolution=self.deconvolution,
            converters=self.plugins,
            skip_passes=_listed(self.skip_passes),
            fallback=self.fallback,
            external_data=self.external_data,
            constants=parse_constants(self.constants),
        ).with_builder(
            timing_cache=self.timing_cache,
            tf32=self.tf32,
            refittable=self.refit,
            detailed=verbosity in ("detailed", "verbose"),
            workspace=None if self.workspace is None else parse_size(self.workspace),
            optimization_level=self.optimization_level,
        )
        options = options.with_settings(cache_length=self.cache_length, static_profile=further)
        return replace(
            options.with_settings(pad_outputs=self.pad_outputs, further_profiles=further),
            tensorrt=self.tensorrt,
            compute_capabilities=parse_compute_capabilities(self.compute_capabilities),
            profiles=tuple(ShapeRequest.of(*profile) for profile in profiles),
            picks=self.picks,
            inputs=self.inputs or None,
            tolerance=Tolerance(self.rtol, self.atol),
            max_error=self.max_error,
            float64_as_float32=self.float64_as_float32,
            verify=self.verify,
            int8=self.int8,
            tune=self.tune,
            cache=self.cache,
        )


class Flag(NamedTuple):
    """One field of `Flags`, as the parser, the help and the file of flags need it."""

    section: str
    usage: str
    text: str
    default: Any
    annotation: Any

    @property
    def word(self) -> str:
        """Gives its long spelling. For a switch, that is the one that turns it on."""
        return "--" + self.usage.partition("--")[2].split()[0].removeprefix("no-")

    @property
    def kind(self) -> Any:
        """Gives the type of one value."""
        return next(iter(get_args(self.annotation)), self.annotation)

    @property
    def repeats(self) -> bool:
        return get_origin(self.annotation) is tuple


FLAGS = {
    each.name: Flag(**each.metadata, default=each.default, annotation=each.type)
    for each in fields(Flags)
    if each.metadata
}
SHAPE_NAMES = ("shapes", "min_shapes", "opt_shapes", "max_shapes")
#: The sets of flags that the commands take.
PRINTING = {"as_json", "quiet", "verbose"}
READING = {"constants", "plugins", "skip_passes", "external_data"}
LOWERING = {*READING, *SHAPE_NAMES, "cache_length", "pad_outputs", "precision", "fp16", "bf16"}
LOWERING |= {
    "keep_fp32",
    "quantization",
    "deconvolution",
    "picks",
    "fallback",
    "float64_as_float32",
}
CHECKING = {"inputs", "rtol", "atol", "max_error", "device"}
TIMING = {"parser", "repeats", "top"}


def _listed(texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def parse_size(text: str) -> int:
    """Reads a size in bytes. A number without a unit is in MiB."""
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?(?:E\d\d?)?)(?:(B)|([KMG])(?:I?B)?)?", text.upper())
    if found is None:
        raise UsageError(f"Cannot read the size '{text}'. Write it as 512M or 2G.")
    return int(float(found[1]) * 1024 ** "BKMG".index(found[2] or found[3] or "M"))
