"""The user's choices that change which layers are made."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    #: "native" (quantize and dequantize layers), "exact" (whole numbers in floats), or "auto".
    quantization: str = "auto"
    #: "layer" (the deconvolution layer), "convolution" (a convolution and a shuffle), or "auto".
    deconvolution: str = "auto"
