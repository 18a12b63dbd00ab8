"""Decides whether an output is right.

A fixed tolerance is too loose for one model and raises false alarms on the next. So an output
first meets a tight one; if it fails that, it may differ by a few times as much as the replay's own
output moves under rounding noise. A wrong mapping cannot widen this: the noise is measured from
the replay to itself, never to the reference.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnx2trt_layers.accuracy_report import OutputError
from onnx2trt_layers.errors import UsageError
from onnx2trt_layers.network import Array, DType, dtypes

#: How many times the rounding noise an error may be: at its worst element, and overall.
PEAK_MARGIN, NORM_MARGIN = 8, 4
#: How many noisy runs a failure takes; and at most, if it is within a few times the margins.
NOISY_RUNS, MAX_NOISY_RUNS, _NEAR_MISS = 2, 8, 3
NEGLIGIBLE = 1e-5
_LEAST_FLOAT16_STEP = 2.0**-24
#: Fewer elements may all lie near zero by chance, and then a relative error says nothing.
_MAY_CANCEL = 8
#: A quantized tensor may be one step off on less than this part of its elements.
RARE = 1e-3
#: The noise of elements this large, and this many times the typical one, excuses only their like.
_OUTSIZED = 1e4

#: Gives the replay's output, then the same output from runs with rounding noise.
NoisyRuns = Callable[[], Iterable[Array]]


@dataclass(frozen=True)
class Tolerance:
    #: The user's own limits, which replace the measured ones.
    rtol: float | None = None
    atol: float | None = None
    #: A relative error that passes without a look at the noise, if the output's type allows less.
    base: float = 0.0
    #: No noise excuses a larger error against the reference's norm, unless it is tiny anyway.
    cap: float = 0.5
    #: How many noisy runs a failure takes, if it is no near miss.
    runs: int = NOISY_RUNS
    #: Whether an element passes if noise decides whether it is a number at all.
    excuses_unstable: bool = False

    def __post_init__(self) -> None:
        for name, limit in (("rtol", self.rtol), ("atol", self.atol)):
            if limit is not None and not 0 <= limit < math.inf:
                raise UsageError(f"{name} must be zero or a positive number, not {limit}.")

    @property
    def is_set(self) -> bool:
        return self.rtol is not None or self.atol is not None


def base_tolerance(dtype: DType) -> float:
    return {dtypes.FLOAT16: 2e-3, dtypes.BFLOAT16: 1.6e-2}.get(dtype, 2e-5)


def are_rare_flips(steps: Array) -> bool:
    """Whether errors, in quantization steps, are only those of the odd tie going the other way."""
    return not steps.any() or bool(steps.max() <= 1 and np.count_nonzero(steps) < RARE * steps.size)


def blanked(outputs: Mapping[str, Array], masks: Mapping[str, Array]) -> dict[str, Array]:
    """With zeros for the masked elements. A scalar mask leaves nothing of its output."""
    left = dict(outputs)
    for name, mask in masks.items():
        if name in left and mask.shape in ((), left[name].shape):
            zero = np.zeros((), left[name].dtype)
            left[name] = np.where(mask, zero, left[name]) if mask.ndim else zero
    return left


def compare(
    name: str,
    actual: Array,
    expected: Array,
    tolerance: Tolerance,
    noisy_runs: NoisyRuns,
    step: Array | None = None,
) -> OutputError:
    """`step` is the distance between neighbouring values of a quantized output."""
    if step is None or actual.shape != expected.shape or actual.dtype != expected.dtype:
        return _compare(name, actual, expected, tolerance, noisy_runs)
    steps = np.round(distance(actual, expected) / step, 1)
    most, differing = float(steps.max(initial=0)), int(np.count_nonzero(steps)) / (steps.size or 1)
    found = f"{differing:.2%} of its elements differ, by up to {most:g} quantization steps"
    if steps.any() and not tolerance.is_set and are_rare_flips(steps):
        measured = _compare(name, actual, expected, Tolerance(0, 0), noisy_runs)
        error = replace(measured, passed=True, detail=found)
    else:
        error = _compare(name, actual, expected, tolerance, noisy_runs)
    detail = error.detail if error.passed else f"{found}: {error.detail}"
    return replace(error, detail=detail, max_steps=most, differing=differing)


def _compare(
    name: str, actual: Array, expected: Array, tolerance: Tolerance, noisy_runs: NoisyRuns
) -> OutputError:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        got, wanted = (f"{array.dtype.name}{list(array.shape)}" for array in (actual, expected))
        return OutputError(name, False, math.inf, math.inf, f"it is {got}, not {wanted}")
    error = distance(actual, expected)
    if not error.any():
        return OutputError(name, True, 0.0, 0.0, "identical")
    right = np.atleast_1d(_as_floats(expected))
    right = right if np.isfinite(right).all() else np.nan_to_num(right, posinf=0, neginf=0)
    size, span = np.abs(right), (float(right.min()), float(right.max()))
    peak, relative = float(error.max()), norm(error) / (norm(size) or 1.0)

    def verdict(passed: bool, allowed: str) -> OutputError:
        found = f"the largest error is {peak:.3g} (relative L2 {relative:.3g})"
        if math.isinf(peak):
            found = f"{np.count_nonzero(np.isinf(error))} elements differ in being NaN or infinite"
        return OutputError(
            name, passed, peak, relative, allowed if passed else f"{found}; {allowed}", span=span
        )

    base = (
        max(base_tolerance(expected.dtype), tolerance.base)
        if dtypes.is_float(expected.dtype)
        else 0.0
    )
    rtol = base if tolerance.rtol is None else tolerance.rtol
    typical = _typical(size)
    least_step = _LEAST_FLOAT16_STEP * (expected.dtype == dtypes.FLOAT16)
    atol = max(base * typical, least_step) if tolerance.atol is None else tolerance.atol
    excess = np.maximum(error - (rtol * size + atol), 0)
    if tolerance.is_set or not excess.any():
        return verdict(not excess.any(), f"rtol {rtol:.2g} and atol {atol:.2g} are allowed")
    within, noise_peak = _within_noise(excess, noisy_runs(), tolerance)
    if within and (outsized := size > _OUTSIZED * max(typical, 1)).any():
        runs = (np.where(outsized, 0, run) for run in noisy_runs() if run.shape == outsized.shape)
        within, noise_peak = _within_noise(np.where(outsized, 0, excess), runs, tolerance)
    passed = within and (
        relative <= tolerance.cap or peak <= NEGLIGIBLE or error.size < _MAY_CANCEL
    )
    return verdict(passed, f"rounding alone moves it by up to {max(noise_peak, atol):.2g}")


def _within_noise(excess: Array, runs: Iterable[Array], tolerance: Tolerance) -> tuple[bool, float]:
    """Whether noise explains `excess`, and the most that it moved an element.

    Where one direction amplifies the noise, two runs may both be far below its usual size. So a
    near miss takes more of them.
    """
    remaining = iter(runs)
    exact, peak, overall = next(remaining), 0.0, 0.0
    for count, run in enumerate(remaining, 1):
        if run.shape == exact.shape:
            move = distance(run, exact)
            if tolerance.excuses_unstable:
                excess = np.where(np.isinf(move), 0, excess)
            move = np.nan_to_num(move, posinf=0)
            peak, overall = max(peak, float(move.max())), max(overall, norm(move))
        limits = (float(excess.max()), PEAK_MARGIN * peak), (norm(excess), NORM_MARGIN * overall)
        if all(error <= limit for error, limit in limits):
            return True, peak
        if count >= tolerance.runs and any(error > _NEAR_MISS * limit for error, limit in limits):
            break
    return False, peak


def distance(a: Array, b: Array) -> Array:
    """The absolute differences: 0 between two NaNs, infinite between a NaN and a number."""
    x, y = (np.atleast_1d(_as_floats(array)) for array in (a, b))
    with np.errstate(all="ignore"):
        gaps: Array = np.abs(x - y)
    if not dtypes.is_float(a.dtype):  # float64 cannot tell large integers apart.
        return np.where(a == b, 0.0, np.maximum(gaps, 1.0))
    if (undefined := np.isnan(gaps)).any():
        gaps[undefined] = np.inf
        gaps[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
    return gaps


def _as_floats(array: Array) -> Array:
    """float32 halves the time that large outputs take, where it loses nothing."""
    fits = dtypes.is_float(array.dtype) and array.dtype != dtypes.FLOAT64
    return dtypes.convert(array, dtypes.FLOAT32 if fits else dtypes.FLOAT64)


def norm(array: Array) -> float:
    peak = float(array.max(initial=0))
    return peak if peak in (0, math.inf) else peak * float(np.linalg.norm(array.ravel() / peak))


def _typical(size: Array) -> float:
    """The size of an ordinary element, which a few huge ones (as in a mask) do not inflate."""
    some = size.ravel()[:: size.size // 2**20 | 1]
    nonzero = some[some > 0]
    if not nonzero.size:
        return 0.0
    return min(norm(nonzero) / math.sqrt(nonzero.size), 10 * float(np.quantile(nonzero, 0.25)))
