"""Applies the rules to a tensor, and writes down what they leave."""

import math
from collections.abc import Callable

import numpy as np

from onnx2trt_layers.accuracy.distances import (
    as_floats,
    blank,
    corner,
    distance,
    magnitudes,
    norm,
    relative_l2,
    top1_agreement,
)
from onnx2trt_layers.accuracy.verdict.after_near_tie import after_near_tie
from onnx2trt_layers.accuracy.verdict.compared import NEAR_MISS, Compared, Mask
from onnx2trt_layers.accuracy.verdict.left_open import left_open_by_onnx
from onnx2trt_layers.accuracy.verdict.near_tie import near_tie
from onnx2trt_layers.accuracy.verdict.noise import MARGIN
from onnx2trt_layers.accuracy.verdict.quantization_step import quantization_step
from onnx2trt_layers.accuracy.verdict.rounding import rounding
from onnx2trt_layers.accuracy.verdict.unseen_near_tie import unseen_near_tie
from onnx2trt_layers.accuracy_report import OutputError
from onnx2trt_layers.network import Array

RULES: dict[str, Callable[[Compared], Mask]] = {
    "rounding": rounding,
    "after a near tie": after_near_tie,
    "near tie": near_tie,
    "quantization step": quantization_step,
    "left open by ONNX": left_open_by_onnx,
    "unseen near tie": unseen_near_tie,
}
CHAOTIC = "is so sensitive that rounding alone could give any values"
#: Stragglers are at most this share of a tensor, whose allowance is this share of its values.
_RARE, _FAR = 1e-3, 0.1


def explain(tensor: Compared) -> tuple[dict[str, int], Mask]:
    """Counts the differing elements that each rule explains, and marks the others."""
    wrong, counts = tensor.error > 0, {}
    if tensor.unheld is not None and tensor.unheld is not tensor.expected:
        wrong |= distance(tensor.actual, tensor.unheld) > 0
    if (decided := tensor.decided) is not None:  # The reference went on from it, right or not.
        wrong |= (decided.actual != decided.expected).reshape(wrong.shape)
    for name, rule in RULES.items():
        if wrong.any() and (explained := wrong & rule(tensor)).any():
            counts[name if tensor.tolerated is None else "your tolerance"] = int(explained.sum())
            wrong &= ~explained
    return counts, wrong


def judged(
    tensor: Compared, unheld: Array, step: Array | None, *, is_final: bool
) -> OutputError | None:
    """Gives the verdict, with the distance from `unheld`, the reference that holds nothing.

    Figures take long, so unexplained elements give None while more evidence may come.
    """
    name, actual, expected = tensor.name, tensor.actual, tensor.expected
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        if tensor.undefined.shape == () and tensor.undefined:
            return OutputError(name, True, 0.0, 0.0, "left open by ONNX", doubt=_doubt(tensor, {}))
        found, wanted = (f"{array.dtype.name}{list(array.shape)}" for array in (actual, expected))
        return OutputError(name, False, math.inf, math.inf, f"it is {found}, not {wanted}")
    counts, wrong = explain(tensor)
    if wrong.any() and not is_final:
        return None
    got = np.where(tensor.undefined, expected, actual) if tensor.undefined.any() else actual
    got, right = corner(got, unheld.shape), corner(unheld, got.shape)
    error, finite = distance(got, right), right[np.isfinite(as_floats(right))]
    steps = None if step is None or got.shape != actual.shape else np.round(error / step, 1)
    detail = ", ".join(f"{count:,} by {rule}" for rule, count in counts.items()) or "identical"
    return OutputError(
        name,
        not wrong.any(),
        float(error.max(initial=0)),
        relative_l2(got, right),
        _about_worst(tensor, wrong) if wrong.any() else detail,
        max_steps=None if steps is None else float(steps.max(initial=0)),
        differing=None if steps is None else np.count_nonzero(steps) / (steps.size or 1),
        span=(float(finite.min()), float(finite.max())) if error.any() and finite.size else None,
        top1=top1_agreement(name, got, right),
        explained=counts,
        unexplained=int(wrong.sum()),
        doubt=CHAOTIC if _is_only_wild(tensor, wrong) else _doubt(tensor, counts),
    )


def _about_worst(tensor: Compared, wrong: Mask) -> str:
    decided = tensor.decided
    right = tensor.expected if decided is None or tensor.unheld is None else tensor.unheld
    worst = np.argmax(np.where(wrong, distance(tensor.actual, right), -1))
    place = [int(index) for index in np.unravel_index(worst, wrong.shape)]
    place[-1] *= tensor.stride
    got, wanted = (f"{as_floats(x).flat[worst]:.7g}" for x in (tensor.actual, right))
    if decided is None:
        cause = "rounding explains" if tensor.tolerated is None else "the tolerance allows"
        cause += f" up to {np.broadcast_to(tensor.allowance, wrong.shape).flat[worst]:.2g}"
    else:
        cause = "the floats behind it are no near tie"
    count = f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong"
    return f"{count}; at {place} it is {got} and not {wanted}, and {cause}"


def _is_only_wild(tensor: Compared, wrong: Mask) -> bool:
    """Such elements leap, so that a few noisy runs may miss how far."""
    if not wrong.any() or tensor.tolerated is not None:
        return False
    return not (wrong & ~tensor.is_wild).any() or _are_stragglers(tensor, wrong)


def _are_stragglers(tensor: Compared, wrong: Mask) -> bool:
    """Tells whether they are a few near misses, in a tensor that rounding moves far as a whole."""
    allowance = np.broadcast_to(tensor.allowance, wrong.shape)
    if tensor.decided is not None or wrong.mean() > _RARE:
        return False
    is_near = (tensor.error[wrong] < NEAR_MISS * allowance[wrong]).all()
    return bool(is_near and norm(allowance) > _FAR * norm(magnitudes(tensor.expected)))


def _doubt(tensor: Compared, counts: dict[str, int]) -> str | None:
    """Says why a wrong tensor could have passed too."""
    if np.mean(tensor.undefined | tensor.moves.unstable) > 0.9 if tensor.expected.size else False:
        return "depends on a NaN or an integer overflow"
    if reason := blank(tensor.expected):
        return reason
    if tensor.tolerated is not None or not counts:
        return None
    if tensor.free and "unseen near tie" in counts:  # Noise with ties is far on the large side.
        return CHAOTIC if relative_l2(tensor.actual, tensor.free.expected) > 0.3 else None
    signal, allowance = magnitudes(tensor.expected), tensor.allowance
    if tensor.decided is not None and tensor.decided.decision.floats:
        name = tensor.decided.decision.floats[0]
        floats, allowance = (
            as_floats(tensor.decided.operands[name]),
            tensor.decided.allowances[name],
        )
        signal = magnitudes(floats - np.median(floats) * (floats.size > 1))
    is_clear = allowance * (MARGIN / tensor.moves.margin) < signal / 2
    return CHAOTIC if 2 * norm(signal * is_clear) ** 2 < norm(signal) ** 2 else None
