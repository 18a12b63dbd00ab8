"""The user's choices that change which layers are made."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import dtypes

_NARROW_TYPES = {None: None, "fp16": dtypes.FLOAT16, "bf16": dtypes.BFLOAT16}
_CHOICES = {
    "precision": tuple(_NARROW_TYPES),
    "quantization": ("auto", "native", "exact"),
    "deconvolution": ("auto", "layer", "convolution"),
}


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
