"""Compares outputs by a fixed tolerance: the oracle of the converters' tests and of the fuzzer.

It shares nothing with the accuracy check, so a hole in one is no hole in the other. Whole numbers
must be equal. A float may be off by `t * (|right| + the root mean square of its output)`.
"""

from collections.abc import Mapping

import ml_dtypes
import numpy as np

from onnx2trt_layers.network import Array, DType

#: `t` by the coarsest type that is computed in.
TOLERANCES = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
#: A GPU multiplies FP32 as TF32, and sums the products of FP16 in FP16.
ON_GPU = {"float32": 3e-3, "float16": 1e-2, "bfloat16": 3e-2}
#: A mask's numbers are larger, and do not count in the mean.
_LARGEST = 1e4


def tolerance_for(narrow: DType | None, *, on_gpu: bool) -> float:
    return (ON_GPU if on_gpu else TOLERANCES)["float32" if narrow is None else narrow.name]


def differences(actual: Mapping[str, Array], right: Mapping[str, Array], t: float) -> list[str]:
    """Describes each output that differs in its name, type, shape or values."""
    if list(actual) != list(right):
        return [f"the outputs are {list(actual)}, not {list(right)}"]
    found = {name: _difference(actual[name], right[name], t) for name in right}
    return [f"'{name}' {text}" for name, text in found.items() if text]


def _difference(actual: Array, right: Array, t: float) -> str | None:
    if (actual.dtype, actual.shape) != (right.dtype, right.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {right.dtype}{list(right.shape)}"
    if "float" in right.dtype.name:
        got, wanted = actual.astype(np.float64), right.astype(np.float64)
        usual = wanted[np.abs(wanted) < _LARGEST]
        mean = float(np.sqrt(np.mean(usual**2))) if usual.size else 0.0
        least = float(ml_dtypes.finfo(right.dtype).smallest_subnormal) * bool(t)
        wrong = ~np.isclose(got, wanted, t, t * mean + least, equal_nan=True)
    else:
        wrong = actual != right
    if not wrong.any():
        return None
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements"
    return f"differs in {count}: {actual[wrong][:6]}, not {right[wrong][:6]}"
