"""The user's choices that change which layers are made, and how they are built."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import dtypes

_NARROW_TYPES = {None: None, "fp16": dtypes.FLOAT16, "bf16": dtypes.BFLOAT16}
_CHOICES = {
    "precision": tuple(_NARROW_TYPES),
    "quantization": ("auto", "native", "exact"),
    "deconvolution": ("auto", "layer", "convolution"),
    "fallback": (None, "onnxruntime"),
}


@dataclass(frozen=True)
class BuilderSettings:
    """What is left out is TensorRT's default."""

    #: Such as "89", or only "current".
    compute_capabilities: tuple[str, ...] = ()
    #: In bytes.
    workspace: int | None = None
    optimization_level: int | None = None
    #: Whether the plan remembers which nodes each of its kernels came from.
    detailed: bool = False

    def __post_init__(self) -> None:
        if "current" in self.compute_capabilities and len(self.compute_capabilities) > 1:
            raise UsageError("The compute capability 'current' cannot be combined with others.")
        size, level = self.workspace, self.optimization_level
        if size is not None and not (isinstance(size, int) and 0 <= size < 2**63):
            raise UsageError(f"The workspace is a number of bytes, not {size!r}.")
        if level is not None and not (isinstance(level, int) and 0 <= level <= 5):
            raise UsageError(f"The optimization level is 0 to 5, not {level!r}.")


def capabilities(given: Iterable[str | float] | str | float) -> tuple[str, ...]:
    """One spelling for 89, 8.9, "sm_89" and "SM89", also in a list with commas."""
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = (name.strip().lower() for item in listed for name in str(item).split(","))
    return tuple(sorted({n.removeprefix("sm").lstrip("_").replace(".", "") for n in names}))


@dataclass(frozen=True)
class Settings:
    #: "fp16" or "bf16" to compute FP32 nodes in that type; None keeps the model's types.
    precision: str | None = None
    #: Node names, patterns of them, and operator types that compute in FP32 all the same.
    keep_fp32: tuple[str, ...] = ()
    #: "native" (quantize and dequantize layers), "exact" (whole numbers in floats), or "auto".
    quantization: str = "auto"
    #: "layer" (the deconvolution layer), "convolution" (a convolution and a shuffle), or "auto".
    deconvolution: str = "auto"
    #: Functions marked with `@converter`, which come before all others.
    converters: tuple[Callable[..., Any], ...] = ()
    builder: BuilderSettings = BuilderSettings()
    #: "onnxruntime" to run there the nodes that cannot be converted.
    fallback: str | None = None
    #: False computes both branches of every run-time condition, and selects.
    conditionals: bool = True
    #: For "fp16": by node, the least and largest float that it was measured to see.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                listed = ", ".join(f"'{choice}'" for choice in choices if choice)
                raise UsageError(f"The {name} is one of {listed}, not {getattr(self, name)!r}.")

    @property
    def narrow_type(self) -> dtypes.DType | None:
        return _NARROW_TYPES[self.precision]
