"""The rule that a decision may go the other way where the floats behind it are within rounding."""

from collections.abc import Mapping

import numpy as np

from onnx2trt_layers.accuracy.distances import as_floats, distance, magnitudes
from onnx2trt_layers.accuracy.verdict.compared import NONE, Compared, Decided, Mask
from onnx2trt_layers.accuracy.verdict.decisions import RANKINGS
from onnx2trt_layers.network import Array, dtypes


def near_tie(tensor: Compared) -> Mask:
    if (decided := tensor.decided) is None or decided.decision.quantizes:
        return NONE
    if decided.decision.node.op in RANKINGS:
        return tensor.of_decision(_ranks_as_well(decided))
    if decided.expected.dtype == dtypes.BOOL:
        return tensor.of_decision(_is_at_threshold(decided))
    return tensor.of_decision(is_within_reach(decided))


def _ranks_as_well(decided: Decided) -> Mask:
    """Another index must be valid, not repeat, and score within rounding of the right one."""
    node, (name,) = decided.decision.node, decided.decision.floats
    scores = as_floats(decided.operands[name])
    allowance = np.broadcast_to(decided.allowances[name], scores.shape)
    axis = node.attributes.get("axis", -1 if node.op == "TopK" else 0) % scores.ndim
    shape = (*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
    chosen, right = (x.reshape(shape) for x in (decided.actual, decided.expected))
    is_valid = (chosen >= 0) & (chosen < scores.shape[axis])
    order = np.argsort(chosen, axis)
    ranked, edge = np.take_along_axis(chosen, order, axis), np.int64(-1)
    repeats = (np.diff(ranked, 1, axis, edge) == 0) | (np.diff(ranked, 1, axis, append=edge) == 0)
    is_valid &= ~np.take_along_axis(repeats, np.argsort(order, axis), axis)

    def at_both(array: Array) -> list[Array]:
        return [np.take_along_axis(array, x, axis) for x in (chosen * is_valid, right)]

    return np.asarray(is_valid & (distance(*at_both(scores)) < sum(at_both(allowance))))


def _is_at_threshold(decided: Decided) -> Mask:
    node = decided.decision.node
    sides = [decided.operands[name] for name in node.inputs]
    other = np.zeros((), sides[0].dtype) if node.op.startswith("Cast") else sides[1]
    return np.asarray(distance(sides[0], other) < sum(decided.allowances.values()))


def is_within_reach(decided: Decided, steps: int = 0) -> Mask:
    """Marks the whole numbers between those that the node gives for floats moved down and up."""
    cases: list[Mapping[str, Array]] = []
    for name, operand in decided.operands.items():
        if dtypes.is_float(operand.dtype):
            room = decided.allowances.get(name, 0) + decided.precision * magnitudes(operand)
            for moved in (as_floats(operand) - room, as_floats(operand) + room):
                moved = dtypes.convert(moved.reshape(operand.shape), operand.dtype)
                cases.append({**decided.operands, name: moved})
                if decided.decision.node.op == "DynamicQuantizeLinear":
                    cases.append({name: _with_ends_of(operand, moved)})
    results = np.array([*map(as_floats, decided.results_for(cases))])
    actual = as_floats(decided.actual)
    is_between = (results.min(0) - steps <= actual) & (actual <= results.max(0) + steps)
    return np.asarray(is_between & (actual == np.rint(actual)))


def _with_ends_of(x: Array, moved: Array) -> Array:
    """Keeps the range, from which the node takes its scale and zero point."""
    low, high = x.min(initial=0), x.max(initial=0)
    return np.where((x == low) | (x == high), x, moved.clip(low, high))
