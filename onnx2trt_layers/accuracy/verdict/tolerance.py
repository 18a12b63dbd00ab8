"""The user's own limits on the error, which replace the rules."""

import math
from dataclasses import dataclass

from onnx2trt_layers.accuracy.distances import magnitudes, typical
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import Array, DType, dtypes

#: The `rtol` of one who sets only `atol`. In FP32 it is 2e-5.
_DEFAULTS = {dtypes.FLOAT16: 2e-3, dtypes.BFLOAT16: 1.6e-2}


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, limit in (("rtol", self.rtol), ("atol", self.atol)):
            if limit is not None and not 0 <= limit < math.inf:
                raise UsageError(f"{name} must be zero or a positive number, not {limit}.")

    @property
    def is_set(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def allowance(self, expected: Array, dtype: DType) -> Array:
        """Gives the error that each element may have. A limit that is not set suits `dtype`."""
        sizes, usual = magnitudes(expected), _DEFAULTS.get(dtype, 2e-5) * dtypes.is_float(dtype)
        rtol = usual if self.rtol is None else self.rtol
        return rtol * sizes + (usual * typical(sizes) if self.atol is None else self.atol)
