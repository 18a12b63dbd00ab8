"""Everything that a user may choose about one conversion, checked and frozen."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from onnx2trt_layers.accuracy.inputs.files import Samples
from onnx2trt_layers.accuracy.verdict.tolerance import Tolerance
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.layers.nn.deconvolution_rule import DECONVOLUTION
from onnx2trt_layers.lowering.plugins import Plugin, collect
from onnx2trt_layers.network.settings import PRECISIONS, Settings
from onnx2trt_layers.passes.user_passes import UserPass
from onnx2trt_layers.quantization.native_layers import QUANTIZATION
from onnx2trt_layers.runtime.profiles import ShapeRequest

#: The words that each option takes.
_WORDS: dict[str, tuple[str | None, ...]] = {
    "precision": PRECISIONS,
    "fallback": (None, "onnxruntime"),
    QUANTIZATION: ("auto", "native", "exact"),
    DECONVOLUTION: ("auto", "layer", "convolution"),
}
_ADVICE = {
    ("precision", "fp32"): " Leave it out, and each node keeps the model's own type.",
    ("precision", "int8"): " For that, use --int8 with --inputs.",
}


@dataclass(frozen=True, kw_only=True)
class Options:
    #: A further folder that the model's external data may come from.
    external_data: Path | None = None
    tensorrt: str = "auto"
    compute_capabilities: tuple[str, ...] = ()
    #: The user's own passes, and the names of passes to leave out.
    passes: tuple[UserPass, ...] = ()
    skip_passes: tuple[str, ...] = ()
    #: The inputs to build in, with their values.
    constants: Mapping[str, ArrayLike] = field(default_factory=dict)
    #: The wishes for each shape profile; there is at least one.
    profiles: tuple[ShapeRequest, ...] = (ShapeRequest.of(),)
    #: The choices that change which layers are made.
    settings: Settings = field(default_factory=Settings)
    inputs: Samples | None = None
    #: Whether to quantize the model first, calibrated on `inputs`.
    int8: bool = False
    cache: Path | None = None
    verify: bool = True
    tolerance: Tolerance = field(default_factory=Tolerance)
    #: The largest absolute error that any output may have.
    max_error: float | None = None
    #: Whether float32 may stand in for float64 even where that changes the results.
    float64_as_float32: bool = False
    #: The seconds that the tuner may search; or a file of what it once found.
    tune: float | None = None
    picks: Path | None = None

    def __post_init__(self) -> None:
        if self.tune is not None and not (isinstance(self.tune, Real) and 0 < self.tune < math.inf):
            raise UsageError(f"The time to tune must be some seconds, not {self.tune!r}.")
        if self.tune is not None and self.picks is not None:
            raise UsageError("--tune finds picks and --picks reuses them. Give one of the two.")
        length = self.settings.cache_length
        if length is not None and not (isinstance(length, Integral) and 0 < length < 2**31):
            raise UsageError(f"The cache's length is a positive number of tokens, not {length!r}.")
        rows = self.settings.pad_outputs
        if rows is not None and not (isinstance(rows, Integral) and 0 < rows <= 2**24):
            raise UsageError(f"Outputs are padded to a length from 1 to {2**24:,}, not {rows!r}.")
        limit = self.max_error
        if limit is not None and not (isinstance(limit, Real) and 0 <= limit < math.inf):
            raise UsageError(f"The largest error must be zero or a positive number, not {limit!r}.")
        if limit is not None and not self.verify:
            raise UsageError("--max-error is met by the check, so it cannot go with --no-verify.")

    def with_settings(self, **changes: Any) -> "Options":
        return replace(self, settings=replace(self.settings, **changes))

    def with_builder(self, **changes: Any) -> "Options":
        return self.with_settings(builder=replace(self.settings.builder, **changes))


def model_options(
    *,
    precision: str | None = None,
    keep_fp32: Iterable[str] = (),
    quantization: str = "auto",
    deconvolution: str = "auto",
    converters: Iterable[Plugin],
    passes: Iterable[Plugin] = (),
    skip_passes: Iterable[str],
    fallback: str | None = None,
    external_data: str | os.PathLike[str] | None,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Options:
    """Those that say how a model is read and turned into layers, which every entry point takes."""
    forms = {QUANTIZATION: quantization, DECONVOLUTION: deconvolution}
    for name, word in {"precision": precision, "fallback": fallback, **forms}.items():
        if word not in _WORDS[name]:
            listed = ", ".join(f"'{each}'" for each in _WORDS[name] if each)
            advice = _ADVICE.get((name, str(word)), "")
            raise UsageError(f"The {name} is one of {listed}, not {word!r}.{advice}")
    plugins = collect(converters, passes)
    forced = {choice: form for choice, form in forms.items() if form != "auto"}
    return Options(
        external_data=None if external_data is None else Path(external_data),
        passes=plugins.passes,
        constants=dict(constants or {}),
        skip_passes=_names(skip_passes),
        settings=Settings(
            precision, _names(keep_fp32), forced, converters=plugins.converters, fallback=fallback
        ),
    )


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
