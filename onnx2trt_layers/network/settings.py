"""The user's choices that change which layers are made, and how they are built."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import dtypes

_NARROW_TYPES = {None: None, "fp16": dtypes.FLOAT16, "bf16": dtypes.BFLOAT16}
PRECISIONS = tuple(_NARROW_TYPES)


@dataclass(frozen=True)
class BuilderSettings:
    """What is left out is TensorRT's default."""

    #: In bytes.
    workspace: int | None = None
    optimization_level: int | None = None
    #: Whether the plan remembers which nodes each of its kernels came from.
    detailed: bool = False
    #: For `tensorrt`, in place of the one in the kernel cache's folder.
    timing_cache: Path | None = None
    #: Whether FP32 products may be rounded to TF32.
    tf32: bool = True
    #: Whether the plan's weights can be replaced later.
    refittable: bool = False
    #: By the digest of their networks, plans to refit in place of a build.
    earlier_plans: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        size, level = self.workspace, self.optimization_level
        if size is not None and not (isinstance(size, int) and 0 <= size < 2**63):
            raise UsageError(f"The workspace is a number of bytes, not {size!r}.")
        if level is not None and not (isinstance(level, int) and 0 <= level <= 5):
            raise UsageError(f"The optimization level is 0 to 5, not {level!r}.")


@dataclass(frozen=True)
class Settings:
    #: "fp16" or "bf16" to compute FP32 nodes in that type; None keeps the model's types.
    precision: str | None = None
    #: Node names, patterns of them, and operator types that compute in FP32 all the same.
    keep_fp32: tuple[str, ...] = ()
    #: By choice, the form that every node gets if it can.
    forms: Mapping[str, str] = field(default_factory=dict)
    #: Functions marked with `@converter`, which come before all others.
    converters: tuple[Callable[..., Any], ...] = ()
    builder: BuilderSettings = BuilderSettings()
    #: "onnxruntime" to run there the nodes that cannot be converted.
    fallback: str | None = None
    #: Whether to add a profile for the typical shapes, if the user names any.
    static_profile: bool = False
    #: Whether to add profiles for single tokens and for small calls, where the model gains by them.
    further_profiles: bool = False
    #: The length at which that cache is built, to be updated in place.
    cache_length: int | None = None
    #: The length to which outputs are padded, where theirs depends on data.
    pad_outputs: int | None = None

    @property
    def narrow_type(self) -> dtypes.DType | None:
        return _NARROW_TYPES[self.precision]
